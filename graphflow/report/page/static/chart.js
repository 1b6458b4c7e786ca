// Plots, drawn with BokehJS. Each draws only what is in its window, so its cost follows the pixels and not the profile.

let libraryLoaded;
const loadLibrary = () =>
  (libraryLoaded ??= inflated("library")
    .text()
    .then((code) => {
      document.head.append(h("script", code));
      Bokeh.logger.set_level("warn");
    }));

const FONT = "system-ui, sans-serif";
/** The same for every plot, so that stacked plots line up. */
const LEFT_MARGIN = 68;
const ZOOM_HINT = "Scroll to zoom, drag to pan and click for detail.";
const charts = new Set();

/** The part of 0..`end` that is shown, at least `least` wide. */
function extent(end, { least = 1, downwards = false } = {}) {
  const range = new Bokeh.Range1d({
    start: downwards ? end : 0,
    end: downwards ? 0 : end,
    bounds: [0, end],
    min_interval: Math.min(least, end),
  });
  return {
    range,
    get low() {
      return Math.min(range.start, range.end);
    },
    get high() {
      return Math.max(range.start, range.end);
    },
    show(low, high) {
      const width = clamp(high - low, range.min_interval, end);
      const from = clamp((low + high - width) / 2, 0, end - width);
      range.setv(downwards ? { start: from + width, end: from } : { start: from, end: from + width });
    },
    zoom(factor) {
      const [middle, half] = [(this.low + this.high) / 2, Math.min(end, (this.high - this.low) / 2 / factor)];
      this.show(middle - half, middle + half);
    },
    /** The same extent for a second plot, which Bokeh does not allow to share a range. */
    linked() {
      const other = extent(end, { least, downwards });
      for (const [from, to] of [
        [range, other.range],
        [other.range, range],
      ]) {
        from.change.connect(() => to.setv({ start: from.start, end: from.end }));
      }
      return other;
    },
    resize(top) {
      range.setv({ end: (end = top), bounds: [0, top] });
    },
  };
}

function zoomButtons(extents, what) {
  const button = (text, label, factor) =>
    h(
      "button",
      {
        "aria-label": what ? `${label}: ${what}` : label,
        onclick: () => extents.forEach((extent) => extent.zoom(factor)),
      },
      text,
    );
  return h(
    "div.segments",
    what && h("span", what),
    button("−", "Zoom out", 0.5),
    button("+", "Zoom in", 2),
    button("All", "Show all", 0),
  );
}

class Chart {
  /** `x` and `y` are extents, and an axis with no label is not drawn. `zooms` and `pans` are "width", "both" or absent.
   * `draw(width, height)` fills the layers, and `tip(x, y)` and `click(x, y)` answer the pointer. */
  constructor({ label, height, x, y, xLabel, yLabel, zooms, pans = zooms, grid, draw, tip, click }) {
    Object.assign(this, { x, y, draw });
    const wheel =
      zooms &&
      new Bokeh.WheelZoomTool({ dimensions: zooms, maintain_focus: false, zoom_on_axis: false, speed: 1 / 300 });
    this.plot = Bokeh.Plotting.figure({
      ...{ height, sizing_mode: "stretch_width", x_range: x.range, y_range: y.range, lod_threshold: null },
      ...{ tools: zooms ? [new Bokeh.PanTool({ dimensions: pans }), wheel] : [], toolbar_location: null },
      ...{ min_border_left: LEFT_MARGIN, min_border_right: 16, min_border_top: 6, min_border_bottom: 2 },
      ...{ background_fill_color: null, border_fill_color: null, outline_line_color: null, context_menu: null },
    });
    if (wheel) this.plot.toolbar.active_scroll = wheel;
    this.xAxis = this.styled(this.plot.below[0], xLabel);
    this.yAxis = this.styled(this.plot.left[0], yLabel);
    for (const lines of this.plot.center) lines.grid_line_color = grid && lines.dimension === 1 ? colour("line") : null;

    let pressed;
    const at = (event, answer) => {
      const { left, top } = this.element.getBoundingClientRect();
      const [across, down, frame] = [event.clientX - left, event.clientY - top, this.view?.frame];
      return frame?.bbox.contains(across, down) && answer(frame.x_scale.invert(across), frame.y_scale.invert(down));
    };
    this.element = h("div.chart", {
      ...{ role: "img", "aria-label": label, style: { height: `${height}px` } },
      onpointermove: (event) => showTip(event, !event.buttons && at(event, tip)),
      onpointerleave: (event) => showTip(event, null),
      onpointerdown: (event) => (pressed = event),
      onclick: (event) => pressed && Math.hypot(event.x - pressed.x, event.y - pressed.y) < 5 && at(event, click),
    });
    for (const changed of [x.range.change, y.range.change, this.plot.properties.inner_width.change]) {
      changed.connect(() => this.redraw());
    }
    charts.add(this);
  }

  styled(axis, label) {
    axis.setv({
      visible: Boolean(label),
      axis_label: label ?? null,
      axis_line_color: null,
      minor_tick_line_color: null,
    });
    axis.setv({
      major_tick_line_color: colour("line"),
      major_tick_in: 0,
      major_tick_out: 4,
      axis_label_text_font_style: "normal",
    });
    for (const text of ["axis_label", "major_label"]) {
      axis.setv({
        [`${text}_text_color`]: colour("quiet"),
        [`${text}_text_font`]: FONT,
        [`${text}_text_font_size`]: "11px",
      });
    }
    axis.ticker.min_interval = 1;
    // Bokeh's custom formatter needs eval, which the page forbids.
    axis.formatter.doFormat = tickLabels;
    return axis;
  }

  /** Once its element is in the page. */
  async mount() {
    this.view = await Bokeh.Plotting.show(this.plot, this.element);
    await this.view.ready;
    this.drawNow();
  }

  redraw() {
    this.pending ??= requestAnimationFrame(() => this.drawNow());
  }

  drawNow() {
    this.pending = null;
    const box = this.view?.frame.bbox;
    if (box?.width > 0 && this.element.offsetWidth) this.draw(Math.round(box.width), Math.round(box.height));
  }

  remove() {
    this.view?.remove();
    this.view = null;
    charts.delete(this);
  }

  /** Adds glyphs of one kind, and returns a function that replaces them with a list of records. */
  layer(glyph, fields, style = {}) {
    const columns = (rows) => Object.fromEntries(fields.map((field) => [field, rows.map((row) => row[field])]));
    const source = new Bokeh.ColumnDataSource({ data: columns([]) });
    const varying = fields.map((field) => [field, { field }]);
    const fixed = Object.entries(style).map(([name, value]) => [name, { value }]);
    this.plot.add_glyph(new glyph(Object.fromEntries([...varying, ...fixed])), source);
    return (rows) => (source.data = columns(rows));
  }

  boxes() {
    return this.layer(Bokeh.Quad, ["left", "right", "bottom", "top", "fill_color"], { line_color: null });
  }

  outlines() {
    return this.layer(Bokeh.Quad, ["left", "right", "bottom", "top"], {
      fill_color: null,
      line_color: colour("ink"),
      line_width: 1.5,
    });
  }

  rules(name = "ink", style = {}) {
    return this.layer(Bokeh.Segment, ["x0", "x1", "y0", "y1"], { line_color: colour(name), line_width: 1, ...style });
  }

  /** The text glyph, unlike Bokeh's labels and titles, never reads its text as TeX or HTML. */
  labels(name, style) {
    return this.layer(Bokeh.Text, ["x", "y", "text"], {
      text_color: colour(name),
      text_font: FONT,
      text_font_size: "11px",
      text_baseline: "middle",
      ...style,
    });
  }

  /** Returns a function that covers the window with pixels, in rows from its low y. */
  raster() {
    const show = this.layer(Bokeh.ImageRGBA, ["image", "x", "y", "dw", "dh"]);
    const { Uint32NDArray } = Bokeh.require("core/util/ndarray");
    const { x, y } = this;
    return (pixels, width) => {
      const image = new Uint32NDArray(pixels.buffer, [pixels.length / width, width]);
      show([{ image, x: x.low, y: y.low, dw: x.high - x.low, dh: y.high - y.low }]);
    };
  }
}

/** Stacked columns, one for each tile or step. Where several share a pixel, it shows the tallest. */
class Columns extends Chart {
  constructor({ length, name, format, pick, ...options }) {
    const x = extent(length, { least: 4 });
    const draw = (width) => this.drawColumns(width);
    const tip = (at) => {
      const index = this.columnAt(at);
      const parts = Object.entries(this.series)
        .filter(([, values]) => values[index])
        .reverse();
      return [name(index), ...parts.map(([part, values]) => [swatch(part), `${part}: ${format(values[index])}`])];
    };
    super({
      x,
      y: extent(1, { least: 0 }),
      zooms: "width",
      grid: true,
      draw,
      tip,
      click: (at) => pick(this.columnAt(at)),
      ...options,
    });
    Object.assign(this, {
      length,
      format,
      showMark: this.rules("ink", { line_dash: [2, 3] }),
      showBoxes: this.boxes(),
    });
    this.showLimit = this.rules("bad", { line_width: 1.5 });
    this.showLimitLabel = this.labels("bad", {
      text_align: "right",
      y_offset: -10,
      background_fill_color: colour("surface"),
    });
  }

  /** `series` has an array for each colour. The axis counts in `unit`s. */
  show(series, { mark, limit, unit = 1, yLabel }) {
    const parts = Object.values(series);
    const totals = new Float64Array(this.length);
    for (const values of parts) for (let i = 0; i < totals.length; i++) totals[i] += values[i];
    // A limit far above the columns would flatten them.
    if (limit > 4 * most(totals)) limit = undefined;
    Object.assign(this, { series, totals, mark, limit, unit });
    this.yAxis.axis_label = yLabel;
    this.y.resize((1.1 * Math.max(most(totals), limit ?? 0) || 1) / unit);
    this.redraw();
  }

  columnAt(at) {
    const first = clamp(Math.floor(at / this.stride) * this.stride, 0, this.length - 1);
    return first + indexOfMost(this.totals.subarray(first, first + this.stride));
  }

  drawColumns(width) {
    if (!this.series) return;
    const { low, high } = this.x;
    const stride = (this.stride = Math.ceil((high - low) / width));
    const gap = width / (high - low) > 6 ? 0.08 : 0;
    const boxes = [];
    const layers = Object.entries(this.series).map(([name, values]) => ({ values, fill_color: colour(name) }));
    // Narrow columns overlap by a pixel, or the seams between them would show as stripes.
    const overlap = gap ? 0 : (high - low) / width;
    for (let first = Math.floor(low / stride) * stride; first < high; first += stride) {
      const [index, left, right] = [this.columnAt(first), first + gap, first + stride - gap + overlap];
      let top = 0;
      for (const { values, fill_color } of layers) {
        if (values[index])
          boxes.push({ left, right, fill_color, bottom: top, top: (top += values[index] / this.unit) });
      }
    }
    this.showBoxes(boxes);
    const [mark, y] = [this.mark + 0.5, this.limit / this.unit];
    this.showMark(this.mark == null ? [] : [{ x0: mark, x1: mark, y0: 0, y1: this.y.high }]);
    this.showLimit(this.limit ? [{ x0: low, x1: high, y0: y, y1: y }] : []);
    this.showLimitLabel(this.limit ? [{ x: high, y, text: `limit ${this.format(this.limit)}` }] : []);
  }
}

function tileColumns(options) {
  return new Columns({
    length: target.tiles,
    name: (tile) => capital(tilesName(tile)),
    pick: chooseTile,
    xLabel: "tile",
    yLabel: " ",
    ...options,
  });
}

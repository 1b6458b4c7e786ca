// The page of a sweep: a figure against one field, with a line for each value of another, and then every row.

const { title, fields, designs, rows } = await inflated("records").json();
/** Where a table keeps its order. */
const settings = new Map();
const remember = (name, value) => settings.set(name, value);

const PHASES = ["compute", "copy", "exchange", "sync", "host", ...(rows.some((row) => row.DRAM) ? ["DRAM"] : [])];
const FIGURES = {
  seconds: ["Time", duration, "Modelled time"],
  cycles: ["Cycles", count, "Modelled cycles"],
  max_tile_bytes: ["Fullest tile", bytes, "Bytes on the fullest tile"],
};
const LINE_COLOURS = ["compute", "exchange", "host", "copy", "scratch", "temporary", "ink", "sync"];
const LABEL_PIXELS = 7;

const label = (row, axis) => fields[axis].labels[row.at[axis]];
const nameOf = (row) => fields.map((field, axis) => `${field.name}=${label(row, axis)}`).join(" ");
const phasesOf = (row) => Object.fromEntries(PHASES.map((phase) => [phase, row[phase]]));
const fitting = rows.filter((row) => row.fits);
const fastest = fitting.reduce((best, row) => (row.seconds < best.seconds ? row : best), fitting[0]);

// Numbers make the better axis, and names the better lines. The other fields are held where the fastest has them.
const weight = (axis) => fields[axis].labels.length * (fields[axis].numbers ? 1000 : 1);
const axes = fields.map((_, axis) => axis).sort((a, b) => weight(b) - weight(a));
const hasColours = (axis) => fields[axis].labels.length <= LINE_COLOURS.length;
const view = {
  figure: fitting.length ? "seconds" : "max_tile_bytes",
  across: axes[0],
  lines: axes.slice(1).findLast(hasColours) ?? -1,
  held: [...((fastest ?? rows[0])?.at ?? fields.map(() => 0))],
  logarithmic: false,
};

/** Where each value stands. Numbers that span a wide range, as powers of two do, stand by their logarithms. */
function placesOf({ labels, numbers }) {
  if (!numbers) return labels.map((_, index) => index);
  const least = Math.min(...numbers);
  return least > 0 && most(numbers) >= 8 * least ? numbers.map(Math.log2) : numbers;
}

function spanOf(values, margin) {
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const room = (high - low || Math.abs(high) || 1) * margin;
  return { low: low - room, high: high + room, listeners: [] };
}

/** Ticks at the values themselves, but for those that would run into the last. */
function labelValues(chart, places, labels) {
  const texts = new Map(places.map((place, index) => [place, shortened(labels[index], 28)]));
  chart.xAxis.formatter.doFormat = (ticks) => ticks.map((tick) => texts.get(tick) ?? "");
  chart.xAxis.ticker.get_ticks = () => {
    const pixels = (chart.element.offsetWidth - LEFT_MARGIN) / (chart.x.high - chart.x.low);
    const half = (place) => (LABEL_PIXELS * texts.get(place).length) / 2 + 4;
    const major = [];
    for (const place of [...texts.keys()].sort((a, b) => a - b))
      if (!major.length || (place - major.at(-1)) * pixels >= half(place) + half(major.at(-1))) major.push(place);
    return { major, minor: [] };
  };
}

function labelFigures(chart, format) {
  const { ticker, formatter } = chart.yAxis;
  ticker.min_interval = 0;
  formatter.doFormat = (ticks) => ticks.map((tick) => format(view.logarithmic ? 10 ** tick : tick));
  if (!view.logarithmic) return;
  const [low, high] = [10 ** chart.y.low, 10 ** chart.y.high];
  const linear = ticker.get_ticks_no_defaults(low, high, 0, 6).major;
  const powers = Array.from({ length: 40 }, (_, power) => 10 ** (power - 15));
  const round = high < 8 * low ? linear : powers.flatMap((n) => (high < 1e3 * low ? [n, 2 * n, 5 * n] : n));
  ticker.get_ticks = () => ({ major: round.filter((n) => n >= low && n <= high).map(Math.log10), minor: [] });
}

function tipOf(row) {
  const shares = row.fits && PHASES.filter((p) => row[p]).map((p) => `${p} ${percent(row[p] / row.cycles)}`);
  return row.fits
    ? [nameOf(row), `${duration(row.seconds)}, ${plural(row.cycles, "cycle")}`, shares.join(", "), fullest(row)]
    : [nameOf(row), capital(row.status), row.reason];
}

const fullest = (row) => `Fullest tile: ${bytes(row.max_tile_bytes)}, on ${plural(row.chips, "chip")}`;
const lineOf = (row) => (view.lines < 0 ? 0 : row.at[view.lines]);

function chartOf(shown) {
  const [field, [, format, yLabel]] = [fields[view.across], FIGURES[view.figure]];
  const places = placesOf(field);
  const heightOf = (row) => (view.logarithmic ? Math.log10(row[view.figure]) : (row[view.figure] ?? NaN));
  const heights = shown.map(heightOf).filter(Number.isFinite);
  const [x, y] = [spanOf(places, 0.08), spanOf(view.logarithmic ? heights : [0, ...heights], 0.08)];
  if (!view.logarithmic) y.low = 0;
  // A design with no such figure is marked along the top, in a lane for its line.
  const [top, lane] = [y.high, (y.high - y.low) / 28];
  const lacking = [...new Set(shown.filter((row) => !Number.isFinite(heightOf(row))).map(lineOf))];
  y.high += lane * lacking.length;
  const points = shown
    .map((row) => ({ row, x: places[row.at[view.across]], y: heightOf(row), known: Number.isFinite(heightOf(row)) }))
    .map((point) => (point.known ? point : { ...point, y: top + lane * (0.4 + lacking.indexOf(lineOf(point.row))) }))
    .sort((a, b) => a.x - b.x);

  function tip(atX, atY) {
    const [across, up] = [chart.box.width / (x.high - x.low), chart.box.height / (y.high - y.low)];
    const distance = (point) => Math.hypot((point.x - atX) * across, (point.y - atY) * up);
    const nearest = points[indexOfMost(points.map((point) => -distance(point)))];
    return nearest && distance(nearest) < 24 && tipOf(nearest.row);
  }
  const how = { height: 380, x, y, xLabel: field.name, yLabel, grid: true, draw() {}, tip, click() {} };
  const chart = new Chart({ label: `${yLabel} against ${field.name}`, ...how });
  labelValues(chart, places, field.labels);
  labelFigures(chart, format === bytes ? count : format);

  for (const line of new Set(shown.map(lineOf))) {
    const [own, paint] = [points.filter(({ row }) => lineOf(row) === line), colour(LINE_COLOURS[line])];
    const joins = own.slice(1).map((to, index) => [own[index], to]);
    const joined = joins.filter((ends) => field.numbers && ends.every(({ known }) => known));
    const showLine = chart.rules(LINE_COLOURS[line], { line_width: 2 });
    showLine(joined.map(([a, b]) => ({ x0: a.x, y0: a.y, x1: b.x, y1: b.y })));
    const mark = (marker, line_width) =>
      chart.layer(Bokeh.Scatter, ["x", "y"], { marker, size: 9, line_width, line_color: paint, fill_color: paint });
    mark("circle", 0)(own.filter(({ row }) => row.fits));
    mark("x", 2)(own.filter(({ row }) => !row.fits));
  }
  return chart;
}

/** One choice among `[value, text]` pairs, whose values are numbers. */
function menu(name, options, current, pick) {
  const option = ([value, text]) => h("option", { value, selected: value === current ? "" : null }, text);
  const onchange = (event) => pick(Number(event.target.value));
  return h("label.quiet", `${name} `, h("select", { onchange, "data-key": name }, options.map(option)));
}

function controls(held) {
  const named = (chosen) => chosen.map((axis) => [axis, fields[axis].name]);
  const others = axes.filter((axis) => axis !== view.across && hasColours(axis));
  const turn = (across) =>
    change({ across, lines: across !== view.lines ? view.lines : hasColours(view.across) ? view.across : -1 });
  const hold = (axis) => (at) => change({ held: view.held.with(axis, at) });
  const figures = Object.entries(FIGURES).map(([key, [name]]) => [key, name]);
  const scales = [false, true].map((logarithmic) => [logarithmic, logarithmic ? "Log" : "Linear"]);
  return [
    axes.length > 1 && menu("Across", named(axes), view.across, turn),
    others.length > 0 && menu("Lines", [...named(others), [-1, "one"]], view.lines, (lines) => change({ lines })),
    held.map((axis) => menu(fields[axis].name, [...fields[axis].labels.entries()], view.held[axis], hold(axis))),
    segments("Figure", figures, view.figure, (figure) => change({ figure })),
    segments("Scale", scales, view.logarithmic, (logarithmic) => change({ logarithmic })),
  ];
}

const plotted = h("div", { "aria-busy": true });

async function change(changes) {
  Object.assign(view, changes);
  plotted.ariaBusy = true;
  await loadLibrary();
  for (const chart of charts) chart.remove();
  const held = axes.filter((axis) => axis !== view.across && axis !== view.lines);
  const shown = rows.filter((row) => held.every((axis) => row.at[axis] === view.held[axis]));
  const [chart, lines] = [chartOf(shown), fields[view.lines]];
  const key = [
    lines && [h("span", lines.name), lines.labels.map((text, line) => h("span", swatch(LINE_COLOURS[line]), text))],
    shown.some((row) => !row.fits) && h("span", "× does not fit, or has no estimate"),
  ];
  refill(plotted, card(FIGURES[view.figure][2], controls(held), chart.element, h("div.legend", key)));
  await chart.mount();
  plotted.ariaBusy = false;
}

function rowTable() {
  const figure = (key) => ({
    title: FIGURES[key]?.[0] ?? capital(key),
    type: "number",
    value: (row) => row[key] ?? Number.MAX_VALUE,
    cell: (row) => (row[key] == null ? "" : (FIGURES[key]?.[1] ?? count)(row[key])),
  });
  const varied = ({ name, numbers }, axis) => ({
    title: name,
    type: "text",
    value: (row) => (numbers ? numbers[row.at[axis]] : label(row, axis)),
    cell: (row) => h("span", { title: label(row, axis) }, label(row, axis)),
  });
  const slowest = most(fitting, (row) => row.seconds);
  const phases = {
    title: "Phases",
    type: "name",
    value: (row) => tipOf(row).slice(1).join(". "),
    cell: (row) =>
      row.fits
        ? stackedBar(phasesOf(row), ratio(row.cycles * slowest, row.seconds))
        : [h("span.bad", `${capital(row.status)}. `), h("span.quiet", row.reason)],
  };
  const numbers = new Map(rows.map((row, index) => [row, index + 1]));
  const figures = [...Object.keys(FIGURES), ...(fields.some(({ name }) => name === "chips") ? [] : ["chips"])];
  const columns = [{ title: "#", type: "order", value: (row) => numbers.get(row) }, ...fields.map(varied)];
  settings.set("rows", "#");
  const table = new Table([...columns, ...figures.map(figure), phases], { name: "rows", sortBy: "#", batch: 100 });
  return card("Designs", legend(PHASES), table.show(rows));
}

function caveats() {
  const holders = new Map();
  for (const row of rows) for (const text of row.caveats) holders.get(text)?.push(row) ?? holders.set(text, [row]);
  const scope = ({ length, 0: first }) => (length > 1 ? plural(length, "design") : nameOf(first));
  const item = ([text, own]) => h("p", text, own.length < fitting.length && h("span.quiet", ` (${scope(own)})`));
  const commonest = [...holders].sort((a, b) => b[1].length - a[1].length);
  return holders.size > 0 && card("Caveats", null, listed("caveats", commonest, item));
}

function answer() {
  const part = (heading, figure, ...more) => h("section", h("h2", heading), h("p.figure", figure), more);
  const stopped = rows.length < designs && h("p.note.bad", `Stopped, with ${count(designs - rows.length)} to go`);
  return h(
    "div.answer",
    part("Designs that fit", `${count(fitting.length)} of ${count(rows.length)}`, stopped),
    fastest && part("The fastest, as modelled", duration(fastest.seconds)),
    fastest && h("section", h("h2", "Its design"), h("p", h("strong", nameOf(fastest))), note(fullest(fastest))),
  );
}

function changeTheme(dark) {
  setDark(dark);
  change({});
}

setDark(systemIsDark.matches);
systemIsDark.addEventListener("change", () => changeTheme(systemIsDark.matches));
const themeButton = h("button.plain", { onclick: () => changeTheme(!isDark()) }, "Light / dark");
replace(
  document.getElementById("page"),
  h("header.masthead", h("h1", "graphflow ", h("span", "sweep")), h("p", title), themeButton),
  h("main.view", answer(), plotted, rowTable(), caveats()),
  tooltip,
);
await change({});

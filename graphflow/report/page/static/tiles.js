// A heat map of the tiles, and each tile's cycles.

const cyclesMetric = (name) => ({
  title: capital(name),
  unit: "cycles",
  format: count,
  values: (step) => byTile(name, step),
});
const METRICS = {
  ...Object.fromEntries(["compute", "copy", "exchange", "idle"].map((name) => [name, cyclesMetric(name)])),
  workers: {
    ...{
      title: "Workers",
      unit: "workers busy while it computes",
      format: (workers) => workers.toFixed(1),
      top: target.workers,
    },
    values(step) {
      const compute = byTile("compute", step);
      const launches = sum(step ? [step] : steps, (each) => launchOf(each) * (step ? 1 : each.runs));
      return byTile("busy", step).map(
        (busy, tile) => Math.min(1, ratio(busy, compute[tile] - launches)) * target.workers,
      );
    },
  },
  memory: {
    ...{ title: "Memory", unit: "of memory", format: bytes },
    values(step) {
      const kinds = Object.values(memoryByKind(step).kinds);
      return zeros().map((_, tile) => sum(kinds, (kind) => kind[tile]));
    },
  },
};

function tilesView() {
  const across = Math.min(target.tiles, 2 ** Math.round(Math.log2(Math.sqrt(3 * target.tiles))));
  const down = Math.ceil(target.tiles / across);
  const [x, y] = [extent(across), extent(down, { downwards: true })];
  const tileAt = (column, row) => (column < across ? Math.floor(row) * across + Math.floor(column) : Infinity);
  let values, metric, high;

  const map = new Chart({
    ...{
      label: "Heat map of the tiles",
      height: clamp(48 * down, 80, 340),
      x,
      y,
      zooms: "both",
      yLabel: "first tile of the row",
    },
    tip(column, row) {
      const tile = tileAt(column, row);
      return tile < target.tiles && [capital(tilesName(tile)), `${metric.format(values[tile])} ${metric.unit}`];
    },
    click: (column, row) => tileAt(column, row) < target.tiles && chooseTile(tileAt(column, row)),
    draw(width, height) {
      if (!values) return;
      const [pixels, heat, idle] = [new Uint32Array(width * height), heatScale(), pixel(...channels(colour("idle")))];
      const [wide, tall] = [(x.high - x.low) / width, (y.high - y.low) / height];
      const gaps = Math.max(wide, tall) < 1 / 5;
      for (let j = 0; j < height; j++) {
        for (let i = 0; i < width; i++) {
          const [column, row] = [x.low + i * wide, y.low + j * tall];
          const value = values[tileAt(column, row)];
          if (value === undefined || (gaps && (column % 1 < wide || row % 1 < tall))) continue;
          pixels[j * width + i] = value ? heat(value / high) : idle;
        }
      }
      showPixels(pixels, width);
      const [left, bottom] = [chosen.tile % across, Math.floor(chosen.tile / across)];
      showOutline([{ left, right: left + 1, bottom, top: bottom + 1 }]);
    },
  });
  const [showPixels, showOutline] = [map.raster(), map.outlines()];
  map.yAxis.formatter.doFormat = (rows) => rows.map((row) => (row < down ? count(row * across) : ""));

  const stacked = ["sync", "exchange", "copy", "compute"];
  const columns = tileColumns({ label: "Cycles on each tile", height: 220, format: count });
  const [controls, key] = [h("div.controls"), h("div")];
  return {
    element: [
      card("Tiles", [controls, zoomButtons([x, y])], map.element, key),
      card(
        "Cycles on each tile",
        [legend(stacked), zoomButtons([columns.x])],
        columns.element,
        note(`${ZOOM_HINT} A step's figures are for one run.`),
      ),
    ],
    update() {
      const step = lensStep();
      metric = METRICS[chosen.metric];
      values = metric.values(step);
      high = metric.top ?? most(values);
      const options = Object.entries(METRICS).map(([name, { title }]) => [name, title]);
      refill(
        controls,
        lensControl(),
        segments("Measure", options, chosen.metric, (metric) => choose({ metric })),
      );
      const top = indexOfMost(values);
      refill(
        key,
        h(
          "div.spread.under",
          heatLegend("0", metric.format(high), `${metric.title}: ${metric.unit}`),
          note(
            `Mean ${metric.format(sum(values) / values.length)}, most ${metric.format(values[top])} on `,
            tileLink(top),
          ),
        ),
        binningNote(chosen.metric === "memory" ? memoryByKind(step).grain : grainOf(step)),
      );
      map.redraw();
      columns.show(Object.fromEntries(stacked.map((name) => [name, byTile(name, step)])), {
        mark: chosen.tile,
        yLabel: "cycles",
      });
    },
  };
}

// Which tile sends how much to which.

/** The largest cell under each pixel, so that one hot pair stays visible from afar. */
function matrixPixels({ cells, rows, grain }, x, y, width, height, shade) {
  const largest = new Float32Array(width * height);
  const covered = (cell, { low, high }, size) => {
    const [from, to] = [cell, cell + 1].map((edge) => Math.floor(((edge * grain - low) / (high - low)) * size));
    return [Math.max(0, from), Math.min(size, Math.max(to, from + 1))];
  };
  const [across, down] = [
    [x, width],
    [y, height],
  ].map((axis) => Array.from({ length: rows }, (_, cell) => covered(cell, ...axis)));
  cells.forRuns((first, stop, value) => {
    for (let cell = first; cell < stop; cell++) {
      const [columns, lines] = [across[cell % rows], down[Math.floor(cell / rows)]];
      for (let j = lines[0]; j < lines[1]; j++) {
        for (let at = j * width + columns[0]; at < j * width + columns[1]; at++)
          if (value > largest[at]) largest[at] = value;
      }
    }
  });
  return new Uint32Array(largest.length).map((_, at) => shade(largest[at]));
}

function heaviestPairs({ cells, rows, grain }, wanted) {
  const pairs = [];
  cells.forRuns((first, stop, size) => {
    for (let cell = first; cell < stop && (pairs.length < wanted || size > pairs.at(-1).size); cell++) {
      pairs.push({ from: Math.floor(cell / rows) * grain, to: (cell % rows) * grain, size });
      pairs.sort((a, b) => b.size - a.size).splice(wanted);
    }
  });
  return pairs;
}

function exchangeView() {
  if (!profile.exchangedBytes)
    return { element: card("Exchange", null, empty("No tile received anything from another.")) };
  const [x, y] = [extent(target.tiles, { least: 4 }), extent(target.tiles, { least: 4, downwards: true })];
  const chipEdges = Array.from(
    { length: target.chips <= 16 ? target.chips - 1 : 0 },
    (_, chip) => (chip + 1) * target.tiles_per_chip,
  );
  const tileAt = (at) => clamp(Math.floor(at), 0, target.tiles - 1);
  let matrix, least;

  const map = new Chart({
    ...{
      label: "Bytes from each tile to each",
      height: 480,
      x,
      y,
      zooms: "both",
      xLabel: "to tile",
      yLabel: "from tile",
    },
    tip(across, down) {
      if (!matrix) return null;
      const { cells, rows, grain } = matrix;
      const [to, from] = [across, down].map((at) => Math.floor(tileAt(at) / grain));
      return [
        bytes(cells.on(from * rows + to)),
        `from ${tilesName(from * grain, grain)}`,
        `to ${tilesName(to * grain, grain)}`,
      ];
    },
    click: (_, down) => chooseTile(tileAt(down)),
    draw(width, height) {
      const [heat, idle] = [heatScale(), pixel(...channels(colour("idle")))];
      const range = matrix && Math.log(matrix.cells.most / least);
      const shade = (size) => (size ? heat(range ? Math.log(size / least) / range : 0.7) : idle);
      showPixels(matrix ? matrixPixels(matrix, x, y, width, height, shade) : new Uint32Array(width).fill(idle), width);
      showEdges(
        chipEdges.flatMap((at) => [
          { x0: at, x1: at, y0: 0, y1: target.tiles },
          { x0: 0, x1: target.tiles, y0: at, y1: at },
        ]),
      );
    },
  });
  const [showPixels, showEdges] = [map.raster(), map.rules("quiet", { line_alpha: 0.6 })];
  const ways = ["sent", "received"].map((way) => [
    way,
    tileColumns({ label: `Bytes ${way} by each tile`, height: 150, format: bytes }),
  ]);
  const [lens, side] = [h("div"), h("div")];

  function sideNotes(step) {
    const total = step ? ratio(step.exchangedBytes, step.runs) : profile.exchangedBytes;
    const crossing = step ? ratio(step.crossingBytes, step.runs) : sum(steps, (each) => each.crossingBytes);
    const end = (tile) => link(tilesName(tile, matrix.grain).split(" ")[1], () => chooseTile(tile));
    const pair = ({ from, to, size }) =>
      h("div.spread", h("span", end(from), " → ", end(to)), h("span.number", bytes(size)));
    const exchanging = steps
      .filter((each) => each.exchangedBytes)
      .sort((a, b) => b.cycles.exchange - a.cycles.exchange);
    return [
      facts([
        [step ? "Received in each run" : "Received in all", bytes(total)],
        crossing > 0 && ["Between chips", bytes(crossing)],
      ]),
      matrix && [
        heatLegend(bytes(least), bytes(matrix.cells.most), null),
        note(
          "The scale is logarithmic.",
          matrix.grain > 1 && ` A cell sums ${matrix.grain} × ${matrix.grain} tiles.`,
          chipEdges.length > 0 && " Lines divide the chips.",
        ),
        part("Heaviest pairs", heaviestPairs(matrix, 5).map(pair)),
      ],
      !matrix &&
        total > 0 &&
        note("Only the costliest exchanges have a matrix in this page. Profile.exchange_matrix(step) gives any other."),
      part(
        "Most cycles in exchange",
        exchanging.slice(0, 5).map((each) =>
          h(
            "div.spread",
            link(each.name, () => chooseStep(each, { lens: "step" })),
            h("span.number", count(each.cycles.exchange)),
          ),
        ),
      ),
    ];
  }
  return {
    element: [
      card("Exchange, tile to tile", [lens, zoomButtons([x, y])], h("div.beside", map.element, side)),
      card(
        "Bytes by tile",
        note("A broadcast is sent once"),
        ways.map(([, chart]) => chart.element),
      ),
    ],
    update() {
      const step = lensStep();
      matrix = matrixOf(step);
      least = Infinity;
      matrix?.cells.forRuns((_first, _stop, size) => (least = Math.min(least, size)));
      refill(lens, lensControl());
      refill(side, sideNotes(step), binningNote(grainOf(step)));
      map.redraw();
      for (const [way, chart] of ways) {
        const values = byTile(way, step);
        const { unit, yLabel } = byteAxis(most(values));
        chart.show({ [way]: values }, { mark: chosen.tile, unit, yLabel: `${yLabel} ${way}` });
      }
    },
  };
}

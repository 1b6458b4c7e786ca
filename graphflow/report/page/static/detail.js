// The panel that describes the chosen step or tile.

const STEP_KINDS = {
  compute: "Compute set",
  copy: "Copy",
  transfer: "Host transfer",
  test: "Test of a predicate",
  print: "Print",
  abort: "Abort",
};
const MOST_LISTED = 8;

function detailPanel() {
  const element = h("aside.detail", { "aria-label": "Detail" });
  const close = () => choose({ opened: false });
  addEventListener("keydown", (event) => event.key === "Escape" && close());
  followers.push((changes) => {
    const options = [...(chosen.step ? [["step", "Step"]] : []), ["tile", capital(tilesName(chosen.tile))]];
    element.classList.toggle("opened", chosen.opened);
    refill(
      element,
      h(
        "header",
        segments("Detail", options, chosen.detail, (detail) => choose({ detail })),
        h("button.close.plain", { onclick: close }, "Close"),
      ),
      chosen.detail === "step" ? stepDetail(chosen.step) : tileDetail(chosen.tile),
    );
    if ("detail" in changes) element.scrollTop = 0;
  });
  return element;
}

function part(title, ...body) {
  return body.flat().some(Boolean) && h("section", h("h3", title), body);
}

function listed(items, show) {
  const rest = items.length - MOST_LISTED;
  return [...items.slice(0, MOST_LISTED).map(show), rest > 0 && note(`and ${count(rest)} more`)];
}

function stepDetail(step) {
  const each = (total) => ratio(total, step.runs);
  const names = (places) => listed(places, (place) => h("span.chip", allocationName(allocations[place])));
  const jump = (text, view) =>
    h(
      "button.plain",
      {
        "data-key": view,
        title: `Show this step in ${text}`,
        onclick: () => choose({ view, step, lens: "step", reveal: true }),
      },
      text,
    );
  const findings = profile.findings.filter((finding) => finding.steps.includes(step.index));
  return [
    h("h2", step.name),
    note(
      `${STEP_KINDS[step.kind]} · step ${count(step.index)} · ${step.runs ? plural(step.runs, "run") : "never ran"}`,
    ),
    sourceLine(step.source),
    h(
      "div.jumps",
      { role: "group", "aria-label": "Show this step in" },
      jump("Timeline", "timeline"),
      jump("Tiles", "tiles"),
      jump("Memory", "memory"),
      jump("Exchange", "exchange"),
      jump("Program", "program"),
    ),
    step.runs > 0 &&
      part(
        `${plural(step.total, "cycle")}, ${percent(ratio(step.total, totalCycles))} of the run`,
        breakdown(step.cycles, count),
      ),
    step.runs > 0 &&
      part(
        "Each run",
        facts([
          ["Modelled time", modelledTime(each(step.total))],
          step.overhead > 0 && ["Fixed overhead", plural(each(step.overhead), "cycle")],
          step.exchangedBytes > 0 && ["Exchanged", bytes(each(step.exchangedBytes))],
          step.crossingBytes > 0 && ["Between chips", bytes(each(step.crossingBytes))],
          step.hostBytes > 0 && ["Over the host link", bytes(each(step.hostBytes))],
          step.hidden > 0 && ["Hidden by Overlap", plural(each(step.hidden), "cycle")],
          ...balance(step),
        ]),
      ),
    part(
      "Findings",
      findings.map((finding) => h("div.item", h("strong.warning", capital(finding.kind)), note(finding.remedy))),
    ),
    part("Codelets", listed(step.codelets, codeletItem)),
    part(
      "Fields that move, in each run",
      step.runs > 0 &&
        listed(
          [...step.fields].sort((a, b) => fieldCycles(b) - fieldCycles(a)),
          (field) => fieldItem(field, each),
        ),
    ),
    part("Reads", names(step.reads)),
    part("Writes", names(step.writes)),
  ];
}

function balance(step) {
  if (!step.tiles?.busy) return [];
  const [compute, exact] = [byTile("compute", step).map((cycles) => cycles - launchOf(step)), grainOf(step) === 1];
  const [busiest, working] = [indexOfMost(compute), compute.filter((cycles) => cycles > 0)];
  if (!exact) return [["Busiest among", tilesName(busiest, grainOf(step))]];
  return working.length
    ? [
        ["Tiles at work", `${count(working.length)} of ${count(target.tiles)}`],
        [
          "Busiest",
          [
            tileLink(busiest, { lens: "step" }),
            `, ${ROUGH.format(compute[busiest] / (sum(working) / working.length))}× their mean`,
          ],
        ],
      ]
    : [];
}

function codeletItem({ name, vertices, cycles, hasEstimate, source }) {
  return h(
    "div.item",
    h("div.spread", h("strong", name), sourceLabel(source)),
    note(
      `${count(vertices)} ${vertices === 1 ? "vertex" : "vertices"} · ${plural(totalOf(cycles), "cycle")}`,
      !hasEstimate && h("span.warning", " · a guess: it has no cycles="),
    ),
  );
}

const fieldCycles = (field) => field.exchangeCycles + field.copyCycles;

function fieldItem(field, each) {
  const cost = (phase, size, verb, cycles) =>
    size > 0 && note(swatch(phase), `${bytes(each(size))} ${verb} · ${plural(each(cycles), "cycle")}`);
  const variables = field.variables
    .slice(0, 3)
    .map((place) => allocationName(allocations[place]))
    .join(", ");
  return h(
    "div.item",
    h(
      "div.spread",
      h("strong", field.codelet ? `${field.codelet}.${field.name}` : field.name),
      sourceLabel(field.source),
    ),
    note(variables, field.variables.length > 3 && " and others"),
    cost("exchange", field.exchangedBytes, "exchanged", field.exchangeCycles),
    cost("copy", field.copiedBytes, "copied", field.copyCycles),
  );
}

function tileDetail(tile) {
  const step = lensStep();
  const on = (name) => byTile(name, step)[tile];
  const holdings = holdingsOf(tile);
  const { kinds, totals, peak } = liveness(holdings);
  const when = step?.index ?? peak;
  const held = holdings.filter(({ allocation }) => isLive(allocation, when)).sort((a, b) => b.size - a.size);
  const bound = held.some((holding) => holding.bound) ? "at most " : "";
  const worked = (step) =>
    sum(["compute", "copy", "exchange"], (name) => arrays[step.tiles[name][0]].on(tile) * step.tiles[name][1]);
  const busiest = steps
    .filter((step) => step.tiles)
    .map((step) => [step, worked(step)])
    .filter(([, cycles]) => cycles)
    .sort((a, b) => b[1] - a[1]);
  const holding = ({ allocation, size, bound }) =>
    h(
      "div.item",
      h(
        "div.spread",
        h("span", swatch(allocation.kind), allocationName(allocation)),
        h("span.number", bound && "≤ ", bytes(size)),
      ),
      sourceLine(allocation.source),
    );
  const cycles = Object.fromEntries(["compute", "copy", "exchange", "sync", "idle"].map((name) => [name, on(name)]));
  return [
    h("h2", capital(tilesName(tile)), target.chips > 1 && ` on chip ${Math.floor(tile / target.tiles_per_chip)}`),
    lensControl(),
    binningNote(grainOf(step)),
    part(step ? "Cycles in each run" : "Cycles", breakdown(cycles, count)),
    part(
      "Exchange",
      facts([
        ["Sent", bytes(on("sent"))],
        ["Received", bytes(on("received"))],
      ]),
    ),
    part(
      `Memory: ${bound}${bytes(totals[when])} of ${bytes(target.bytes_per_tile)}`,
      breakdown(
        Object.fromEntries(MEMORY_KINDS.map((kind) => [kind, kinds[kind][when]])),
        bytes,
        target.bytes_per_tile,
      ),
      !step && steps[peak] && note("At its peak, during ", stepLink(steps[peak])),
    ),
    part("Largest holdings", listed(held, holding)),
    part(
      "Cycles at work, by step",
      listed(busiest, ([step, cycles]) =>
        h("div.spread", stepLink(step), h("span.number", grainOf(step) > 1 && "≤ ", count(cycles))),
      ),
    ),
  ];
}

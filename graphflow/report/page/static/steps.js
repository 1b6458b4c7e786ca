// The table of steps, and the same cycles by scope and by codelet.

function codeletRows() {
  const byName = new Map();
  for (const step of costliestFirst) {
    for (const codelet of step.codelets) {
      const uses = byName.get(codelet.name) ?? byName.set(codelet.name, []).get(codelet.name);
      uses.push({ ...codelet, step });
    }
  }
  return [...byName].map(([name, uses]) => {
    const cycles = cyclesOf(uses);
    return { name, cycles, total: totalOf(cycles), steps: uses, step: uses[0].step, source: uses[0].source };
  });
}

function stepsView() {
  const phases = PHASES.filter((phase) => profile.cycles[phase]).map((phase) => ({
    title: capital(phase),
    type: "number",
    value: (row) => row.cycles[phase],
  }));
  const stepCount = { title: "Steps", type: "number", value: (row) => row.steps.length };
  const source = {
    title: "Source",
    type: "text",
    value: (row) => profile.sources[row.source].label,
    cell: (row) => sourceLabel(row.source),
  };
  const grouping = (title, rows, before, after, children) => ({
    rows,
    table: new Table(
      [
        ...before,
        { title, type: "name", value: (row) => row.name },
        ...cycleColumns(most(rows, (row) => row.total)),
        ...phases,
        ...after,
      ],
      {
        sortBy: "Cycles",
        children,
        onclick: (row) => chooseStep(row.step ?? row),
        isChosen: (row) => (row.step ?? row) === chosen.step,
      },
    ),
  });
  const groupings = {
    Steps: grouping(
      "Step",
      steps,
      [{ title: "#", type: "order", value: (step) => step.index }],
      [{ title: "Runs", type: "number", value: (step) => step.runs }, source],
    ),
    Scopes: grouping("Scope", topScope.children, [], [stepCount], (node) => node.children),
    Codelets: grouping("Codelet", codeletRows(), [], [stepCount, source]),
  };

  let current = "Steps";
  const [switcher, body] = [h("div"), h("div")];
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name or file",
    "aria-label": "Filter",
    oninput: () => update(),
  });
  function update() {
    const [{ rows, table }, wanted] = [groupings[current], filter.value.toLowerCase()];
    const matches = (row) =>
      `${row.name}\n${profile.sources[row.source]?.label ?? ""}`.toLowerCase().includes(wanted) ||
      (row.children ? row.steps.some(matches) : false);
    refill(
      switcher,
      segments(
        "Group by",
        Object.keys(groupings).map((name) => [name, name]),
        current,
        (name) => update((current = name)),
      ),
    );
    if (body.firstChild !== table.element) replace(body, table.element);
    table.show(rows.filter(matches));
  }
  return { element: card("Modelled cycles, over all runs", [filter, switcher], body), update };
}

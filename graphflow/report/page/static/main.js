// The frame of the page. A view is built when it is first shown, and gives its `element` and an `update(changes)`.

const VIEWS = {
  overview: { build: overviewView },
  timeline: { build: timelineView, plots: true },
  steps: { build: stepsView },
  tiles: { build: tilesView, plots: true },
  memory: { build: memoryView, plots: true },
  exchange: { build: exchangeView, plots: true },
  program: { build: programView },
};
const [tabs, stage, built] = [h("nav", { "aria-label": "Views" }), h("main"), new Map()];

async function build(name) {
  if (VIEWS[name].plots) await loadLibrary();
  const before = new Set(charts);
  const view = VIEWS[name].build();
  const panel = h("div.view", { "data-view": name }, view.element);
  const own = [...charts].filter((chart) => !before.has(chart));
  stage.append(panel);
  view.update?.({});
  await Promise.all(own.map((chart) => chart.mount()));
  return { panel, update: view.update, own };
}

async function showView(changes) {
  const name = chosen.view;
  const tab = (view) =>
    h(
      "button",
      {
        "aria-current": view === name ? "page" : null,
        "data-key": view,
        onclick: () => choose({ view, opened: false }),
      },
      capital(view),
    );
  refill(tabs, Object.keys(VIEWS).map(tab));
  const hideOthers = () => [...stage.children].forEach((panel) => (panel.hidden = panel.dataset.view !== chosen.view));
  hideOthers();
  stage.ariaBusy = true;
  if (!built.has(name)) built.set(name, build(name));
  const view = await built.get(name);
  hideOthers();
  if (name !== chosen.view) return;
  if ("view" in changes) {
    showTip(null, null);
    if (stage.getBoundingClientRect().top < 0) tabs.scrollIntoView();
  }
  view.update?.(changes);
  for (const chart of view.own) chart.redraw();
  await painted();
  stage.ariaBusy = false;
  performance.mark(name);
}

/** Plots hold their colours, so they are built again. */
async function changeTheme(dark) {
  setDark(dark);
  for (const [name, building] of [...built].filter(([name]) => VIEWS[name].plots)) {
    built.delete(name);
    const { panel, own } = await building;
    for (const chart of own) chart.remove();
    panel.remove();
  }
  choose({});
}

function masthead() {
  const size = `${plural(target.chips, "chip")} · ${plural(target.tiles, "tile")}`;
  const machine = `${size} · ${ROUNDED.format(target.clock_hz / 1e9)} GHz`;
  return h(
    "header.masthead",
    h("h1", "graphflow", h("span", " profile")),
    h("p", h("strong", target.name), ` · ${machine}`),
    h("span.chip", profile.measured ? "Modelled from a run" : "Estimated without running"),
    h("button.plain", { onclick: () => changeTheme(!isDark()) }, "Light / dark"),
  );
}

/** A link such as `page.html#view=tiles&step=12&tile=40` opens on that view, step and tile. */
function chosenByAddress() {
  const { view, step, tile } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return {
    ...(Object.hasOwn(VIEWS, view) && { view }),
    ...(/^\d+$/.test(tile) && tile < target.tiles && { tile: Number(tile), detail: "tile" }),
    ...(/^\d+$/.test(step) &&
      step < steps.length && { step: steps[Number(step)], detail: "step", lens: "step", reveal: true }),
  };
}

setDark(systemIsDark.matches);
systemIsDark.addEventListener("change", () => changeTheme(systemIsDark.matches));
replace(
  document.getElementById("page"),
  masthead(),
  answerStrip(),
  h("div.body", h("div", tabs, stage), detailPanel()),
  tooltip,
);
followers.push(showView);
choose(chosenByAddress());
// The library takes longer to start than all the rest, so it waits until the answer is on the screen.
painted().then(() => setTimeout(loadLibrary, 200));

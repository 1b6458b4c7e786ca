// What the reader has chosen. Every view follows it.

const chosen = {
  view: "overview",
  step: costliestFirst[0],
  tile: profile.memory.fullest,
  /** Whether the views of tiles show the whole "run" or the chosen "step". */
  lens: "run",
  metric: "compute",
  /** Whether the detail is of the "step" or the "tile", and whether it is open where it would cover the view. */
  detail: steps.length ? "step" : "tile",
  opened: false,
};
const followers = [];

function choose(changes) {
  Object.assign(chosen, changes);
  for (const follow of followers) follow(changes);
}

const chooseStep = (step, rest) => choose({ step, detail: "step", opened: true, ...rest });
const chooseTile = (tile, rest) => choose({ tile, detail: "tile", opened: true, ...rest });
const lensStep = () => (chosen.lens === "step" ? chosen.step : undefined);

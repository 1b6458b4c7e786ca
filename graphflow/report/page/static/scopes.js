// The steps as a tree of scopes. A node has `steps` under it, and either `children` or one `step`.

/** More children than this are gathered into numbered parts, so that no level is too long to read. */
const MOST_CHILDREN = 64;

for (const step of steps) {
  // An op's own step has the name of its scope, and other names may go deeper than theirs.
  const named = step.kind === "compute" ? step.name.split("/").slice(0, -1) : [];
  const scoped = step.scope.split("/").filter(Boolean);
  step.path = named.length > scoped.length ? named : scoped;
}

/** Its name without the first `depth` parts of its path. */
function nameWithin(step, depth) {
  if (step.kind !== "compute") return depth ? step.name.replaceAll(`${step.path.slice(0, depth).join("/")}/`, "") : step.name;
  const parts = step.name.split("/");
  return parts.slice(Math.min(depth, parts.length - 1)).join("/") || step.name;
}

function scopeNode(name, members, rest) {
  const cycles = cyclesOf(members);
  const node = { name, steps: members, cycles, total: totalOf(cycles), ...rest };
  for (const child of node.children ?? []) child.parent = node;
  return node;
}

/** At most MOST_CHILDREN items, made by `gather(items, name)` from stretches of these if there are more. */
function inParts(items, gather) {
  let size = 1;
  while (items.length > MOST_CHILDREN * size) size *= size === 1 ? 50 : 10;
  if (size === 1) return items;
  return Array.from({ length: Math.ceil(items.length / size) }, (_, part) => {
    const some = items.slice(part * size, (part + 1) * size);
    return gather(inParts(some, gather), `${shortened(some[0].name, 24)} … ${shortened(some.at(-1).name, 24)}`);
  });
}

function scopeOf(name, members, depth) {
  const groups = new Map();
  for (const step of members) {
    const key = step.path[depth] ?? step;
    groups.get(key)?.push(step) ?? groups.set(key, [step]);
  }
  const nodes = [...groups].map(([key, inside]) =>
    inside.length > 1 ? scopeOf(key, inside, depth + 1) : (inside[0].node = scopeNode(nameWithin(inside[0], depth), inside, { step: inside[0] })),
  );
  const children = inParts(nodes, (some, name) => scopeNode(name, some.flatMap((node) => node.steps), { children: some }));
  return scopeNode(name, members, { children });
}

const rootScope = scopeOf("All steps", steps, 0);
const lineage = (node) => (node ? [...lineage(node.parent), node] : []);

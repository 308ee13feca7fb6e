// A zoom is a path of frames, from the root down or from a leaf up. It selects the stacks that have
// that path, so it also holds while the graph is drawn in the other direction. The address has it
// as the frames' ids.

const NONE = { frames: [], stacks: null };

const pathText = (frames) => frames.map(({ id }) => id).join(".");
export const zoomText = (box) => pathText(box.path.slice(1).map(({ frame }) => frame));

// Both keep as much of the path as the tree has.
export function fromRoot(model, tree, text) {
  const frames = [];
  let node = 0;
  for (const frame of framesOf(model, text)) {
    const child = [...tree.children(node)].find((each) => tree.keys[each] === frame?.index);
    if (!child) break;
    frames.push(frame);
    node = child;
  }
  if (!node) return NONE;
  const flags = new Uint8Array(tree.size);
  flags[node] = 1;
  return { frames, stacks: tree.stacksThrough(flags) };
}

export function fromLeaf(model, tree, text) {
  if (!text) return NONE;
  const frames = framesOf(model, text);
  const lengths = tree.ends.map((end) => {
    let length = 0;
    for (
      let node = end;
      node && tree.keys[node] === frames[length]?.index;
      node = tree.parents[node]
    )
      length++;
    return length;
  });
  const longest = lengths.reduce((a, b) => Math.max(a, b));
  if (!longest) return NONE;
  return {
    frames: frames.slice(0, longest),
    stacks: new Uint8Array(lengths.map((length) => length === longest)),
  };
}

function framesOf(model, text) {
  return text ? text.split(".").map((id) => model.framesById.get(id)) : [];
}

// For a change of tree: the path there to the same function, with the most of these weights.
export function carried(zoom, weights, model, tree) {
  const { name } = zoom.frames.findLast(({ isFolded }) => !isFolded) ?? {};
  if (!name) return "";
  const totals = tree.totals(weights);
  let best = 0;
  for (let node = 1; node < tree.size; node++) {
    if (model.frames[tree.keys[node]].name === name && totals[node] > (best ? totals[best] : 0))
      best = node;
  }
  const frames = [];
  for (let node = best; node; node = tree.parents[node]) frames.push(model.frames[tree.keys[node]]);
  return pathText(frames.reverse());
}

// The heights of the timeline's bars, stacked by what was running.

// Each bar has a weight for each layer. `colours` and `unsampled` say what the layers are.
export function barHeights({ facts, model, contexts: wanted, lit, event, thread }, axis) {
  const kinds = model.facts.layerKinds;
  const [idle, rest, unsampled] = [0, 1, 2].map((offset) => kinds.length + offset);
  const size = unsampled + 1;
  const sums = new Float64Array(axis.bars.length * size);
  const isIdle = Uint8Array.from(facts.contexts, (context) => context[2]);
  const { layers } = model;
  const { stacks, slices, contexts, weights } = model.cells;
  const { barOfSlice } = axis;
  for (let i = 0; i < stacks.length; i++) {
    if (!wanted[contexts[i]]) continue;
    const layer = lit && !lit[stacks[i]] ? rest : isIdle[contexts[i]] ? idle : layers[stacks[i]];
    sums[barOfSlice[slices[i]] * size + layer] += weights[i];
  }
  // Unsampled time is known only for the whole target.
  if (thread < 0 && event.quantity === "time") {
    facts.timeline.unsampled?.forEach(
      (time, slice) => (sums[barOfSlice[slice] * size + unsampled] += time),
    );
  }
  const heights = axis.bars.map((_, bar) => sums.subarray(bar * size, (bar + 1) * size));
  const colours = [...kinds, "marker", "marker", "unknown"].map((kind) => facts.kinds[kind]);
  return { heights, colours, rest, unsampled };
}

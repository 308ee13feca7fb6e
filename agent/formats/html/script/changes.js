// How a box of a comparison changed. The limits of noise come from significance.py.

function judge({ wholes, margins }, weights) {
  const [before, after] = weights.map((weight, side) => weight / wholes[side]);
  const direction = after > before ? "more" : "less";
  const limits = margins[direction];
  const place = Math.sqrt(Math.min(before, after, 1)) * (limits.length - 1);
  const [low, high] = [limits[Math.floor(place)], limits[Math.ceil(place)]];
  const change = after - before;
  return {
    before,
    after,
    change,
    direction: Math.abs(change) > low + (high - low) * (place % 1) ? direction : "none",
  };
}

// Its two fractions, their difference, and one of the directions of diff.py.
export function changeOf(selection, box) {
  const weights = selection.sides(box);
  const [part, amount] = [selection.scale, selection.facts.comparison.amounts].map((scale) =>
    judge(scale, weights),
  );
  // As `stayed` in comparison.py.
  const stayed = amount.direction === "none" && Math.abs(amount.change) < Math.abs(part.change) / 2;
  const isOnlyShare =
    stayed && part.direction !== "none" && "share only" in selection.scale.colours;
  return { ...part, weights, direction: isOnlyShare ? "share only" : part.direction };
}

// The places in the graph that a search or a picked function has, widest first.

export const MAX_PLACES = 100;

export function findPlaces(zoomed, { isMarked, leadsToMark }) {
  const places = [];
  // Lightest first. No box is wider than its parent, so the matches come out in order.
  const pending = zoomed.weight ? [zoomed] : [];
  while (pending.length && places.length <= MAX_PLACES) {
    const box = pending.pop();
    if (isMarked(box)) places.push(box);
    for (const child of box.children.filter(leadsToMark))
      pending.splice(rank(pending, child), 0, child);
  }
  return places.length || !zoomed.weight ? places : zoomed.path.filter(isMarked);
}

function rank(boxes, { weight }) {
  let [low, high] = [0, boxes.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (boxes[middle].weight < weight) low = middle + 1;
    else high = middle;
  }
  return low;
}

// One function's callers, callees and lines. Each row has a `self` or a `total` for each column of
// weights given.

// Counts a stack once for each caller or callee that it has.
function byNeighbour({ calls, frames }, columns, neighbourOf) {
  const size = frames.length + 1;
  const groups = new Int32Array(calls.size).fill(-1);
  for (let node = 1; node < calls.size; node++) groups[node] = neighbourOf(node);
  const outermost = calls.outermost(groups, size);
  const sums = columns.map((byStack) => calls.oncePerStack(outermost, byStack, size));
  return [...frames, null].map((frame, index) => ({
    frame,
    text: "[root]",
    total: sums.map((each) => each[index]),
  }));
}

const heaviestFirst = (rows) => {
  const weight = (row) => row.total.reduce((a, b) => a + b);
  return rows.filter(weight).sort((a, b) => weight(b) - weight(a));
};

export function neighboursOf(model, { index }, columns) {
  const { frames } = model;
  const { keys, parents } = model.calls;
  const callerOf = (node) => (parents[node] ? keys[parents[node]] : frames.length);
  const sums = columns.map((byStack) => model.calls.byKey(byStack, frames.length));
  const [self, total] = ["self", "total"].map((part) => sums.map((each) => each[part][index]));
  const callees = byNeighbour(model, columns, (node) =>
    callerOf(node) === index ? keys[node] : -1,
  );
  return {
    self,
    total,
    callers: heaviestFirst(
      byNeighbour(model, columns, (node) => (keys[node] === index ? callerOf(node) : -1)),
    ),
    callees: heaviestFirst([...callees, { text: "[itself]", total: self }]),
  };
}

export function linesOf({ sites, lines }, { functionIndex }, weights) {
  const { self, total } = sites.byKey(weights, lines.length);
  return heaviestFirst(
    lines.flatMap(([owner, text], site) =>
      owner === functionIndex && text ? { text, self: self[site], total: [total[site]] } : [],
    ),
  );
}

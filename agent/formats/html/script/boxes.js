// The boxes of the flame graph, top down or inverted. Children are worked out only when they come
// into sight.
//
// Both directions give a `root`, and `marking(flaggedNodes)`, which tells whether a box `isMarked`
// and whether it `leadsToMark`, by being or by being above a marked one.

const ALL = { index: -1, name: "all", labels: ["all"], kind: "marker", tint: 0.5, isFolded: true };

// `other` is its weight on the other side of a comparison, and `start` its left edge in weight.
class Box {
  #all = null;
  #visible = null;

  constructor(frame, figures, findChildren) {
    Object.assign(
      this,
      { frame, findChildren, parent: null, depth: 0, start: 0, own: 0, repeats: 1 },
      figures,
    );
  }

  // Heaviest first.
  get children() {
    return (this.#visible ??= this.#findAll().filter((child) => child.weight > 0));
  }

  // A zoom stays, even where it has no samples.
  child(frame) {
    const empty = () =>
      new Box(
        frame,
        { weight: 0, count: 0, other: 0, parent: this, depth: this.depth + 1 },
        () => [],
      );
    return this.#findAll().find((child) => child.frame === frame) ?? empty();
  }

  #findAll() {
    if (this.#all) return this.#all;
    this.#all = this.findChildren().sort(
      (a, b) => b.weight - a.weight || a.frame.index - b.frame.index,
    );
    let { start } = this;
    for (const child of this.#all) {
      Object.assign(child, { parent: this, depth: this.depth + 1, start });
      start += child.weight;
    }
    return this.#all;
  }

  get path() {
    const boxes = [];
    for (let box = this; box; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }
}

export function topDown(frames, tree, sums) {
  const own = tree.own(sums.weight);
  const [weight, count, other] = [sums.weight, sums.count, sums.other].map(
    (byStack) => byStack && tree.totals(byStack),
  );
  const boxOf = (node) =>
    new Box(
      node ? frames[tree.keys[node]] : ALL,
      {
        node,
        weight: weight[node],
        count: count[node],
        other: other?.[node],
        own: own[node],
        repeats: tree.repeats?.[node] ?? 1,
      },
      () => [...tree.children(node)].filter((child) => weight[child] || other?.[child]).map(boxOf),
    );
  const marking = (flags) => {
    const below = tree.accumulate(new Int32Array(flags));
    return {
      isMarked: ({ node }) => flags[node] === 1,
      leadsToMark: ({ node }) => below[node] > 0,
    };
  };
  return { root: boxOf(0), marking };
}

// Each box owns a range of `leaves`. `cursors` holds how far up each leaf's stack the boxes have
// come.
export function inverted(frames, tree, sums) {
  const { keys, parents, repeats } = tree;
  const [weight, count, other] = [sums.weight, sums.count, sums.other].map(
    (byStack) => byStack && tree.own(byStack),
  );
  const found = [];
  for (let node = 1; node < tree.size; node++) {
    if (count[node] || other?.[node]) found.push(node);
  }
  const leaves = new Int32Array(found);
  const cursors = leaves.slice();

  const newGroup = (node) => ({ node, size: 0, weight: 0, count: 0, other: 0, repeats: 1 });
  const add = (group, leaf) => {
    group.size++;
    group.weight += weight[leaf];
    group.count += count[leaf];
    if (other) group.other += other[leaf];
  };
  const split = (from, to) => {
    const [oldLeaves, oldCursors] = [leaves.slice(from, to), cursors.slice(from, to)];
    const groups = new Map();
    oldCursors.forEach((node, i) => {
      if (!node) return;
      if (!groups.has(keys[node])) groups.set(keys[node], newGroup(node));
      const group = groups.get(keys[node]);
      add(group, oldLeaves[i]);
      if (repeats) group.repeats = Math.max(group.repeats, repeats[node]);
    });
    let end = from;
    const boxes = [...groups].map(([key, group]) => {
      const range = [(group.next = end), (end += group.size)];
      return new Box(frames[key], { ...group, range }, () => split(...range));
    });
    oldCursors.forEach((node, i) => {
      // A stack that has ended goes last, and stays in the range.
      const place = node ? groups.get(keys[node]).next++ : end++;
      leaves[place] = oldLeaves[i];
      cursors[place] = parents[node];
    });
    return boxes;
  };

  const marking = (flags) => {
    // How many frames up from each node the outermost mark is, counting both.
    const reach = new Int32Array(tree.size);
    for (let node = 1; node < reach.length; node++)
      reach[node] = reach[parents[node]] ? reach[parents[node]] + 1 : flags[node];
    const someLeaf = ({ range, depth }, test = () => true) =>
      range !== undefined &&
      leaves.subarray(...range).some((leaf) => reach[leaf] >= depth && test(leaf));
    const above = (leaf, steps) => {
      let node = leaf;
      for (let step = 0; step < steps; step++) node = parents[node];
      return node;
    };
    // Folded frames of one name may stand for different functions.
    const isMarked = (box) =>
      box.frame.isFolded && box.depth
        ? someLeaf(box, (leaf) => flags[above(leaf, box.depth - 1)])
        : flags[box.node] === 1;
    return { isMarked, leadsToMark: (box) => someLeaf(box) };
  };

  const all = newGroup(0);
  for (const leaf of leaves) add(all, leaf);
  return {
    root: new Box(ALL, { ...all, range: [0, leaves.length] }, () => split(0, leaves.length)),
    marking,
  };
}

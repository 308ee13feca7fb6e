// The profile as flat arrays, and the sums over it. Nothing recurses: a stack may be very deep.
// A node's parent always has a lower number, and node 0 is the root.

async function readColumns(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let at = 0;
  const next = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  };
  const columns = [];
  while (at < bytes.length) {
    const column = new Float64Array(next());
    for (let i = 0; i < column.length; i++) column[i] = next();
    columns.push(column);
  }
  return columns;
}

function hashOf(name) {
  let hash = 7;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 1009;
  return hash / 1009;
}

class Model {
  constructor(facts, [distances, frames, ...cells]) {
    this.facts = facts;
    this.frames = facts.frames.map(([name, module, file, line, kind], index) => (
      { index, name, module, file, line, kind, tint: hashOf(name) }));
    this.size = distances.length;
    this.frameOf = new Int32Array(frames);
    this.parentOf = new Int32Array(this.size);
    this.firstChild = new Int32Array(this.size);
    this.nextSibling = new Int32Array(this.size);
    for (let node = this.size - 1; node > 0; node--) {
      const parent = (this.parentOf[node] = node - distances[node]);
      this.nextSibling[node] = this.firstChild[parent];
      this.firstChild[parent] = node;
    }
    // One side, or two in a comparison: after, then before.
    this.sides = [];
    for (let i = 0; i < cells.length; i += 5) {
      const [nodes, slices, contexts] = cells.slice(i, i + 3).map((c) => new Int32Array(c));
      this.sides.push({ nodes, slices, contexts, counts: cells[i + 3], weights: cells[i + 4] });
    }
  }

  // The samples and the weight that end in each node, and those that pass through it.
  sum(side, wantedContexts = null, [first, last] = [0, Infinity]) {
    const { nodes, slices, contexts, counts, weights } = this.sides[side];
    const ownCount = new Float64Array(this.size);
    const ownWeight = new Float64Array(this.size);
    for (let i = 0; i < nodes.length; i++) {
      if (slices[i] < first || slices[i] > last) continue;
      if (wantedContexts && !wantedContexts[contexts[i]]) continue;
      ownCount[nodes[i]] += counts[i];
      ownWeight[nodes[i]] += weights[i];
    }
    const count = ownCount.slice();
    const weight = ownWeight.slice();
    for (let node = this.size - 1; node > 0; node--) {
      count[this.parentOf[node]] += count[node];
      weight[this.parentOf[node]] += weight[node];
    }
    return { ownCount, ownWeight, count, weight };
  }

  // For each node, the value of the innermost frame on its path that has one other than 0.
  inherit(byFrame) {
    const values = new Uint8Array(this.size);
    for (let node = 1; node < this.size; node++) {
      values[node] = byFrame[this.frameOf[node]] || values[this.parentOf[node]];
    }
    return values;
  }

  // Self and total figures by frame. A recursive function counts once in a stack.
  byFunction(sums) {
    const rows = this.frames.map((frame) => ({ frame, self: 0, selfCount: 0, total: 0, count: 0 }));
    const active = new Int32Array(rows.length);
    let node = this.firstChild[0];
    while (node) {
      const row = rows[this.frameOf[node]];
      row.self += sums.ownWeight[node];
      row.selfCount += sums.ownCount[node];
      if (active[this.frameOf[node]]++ === 0) {
        row.total += sums.weight[node];
        row.count += sums.count[node];
      }
      let next = sums.count[node] ? this.firstChild[node] : 0;
      for (; node && !next; node = this.parentOf[node]) {
        active[this.frameOf[node]]--;
        next = this.nextSibling[node];
      }
      node = next;
    }
    return rows.filter((row) => row.count);
  }

  // The same sum as Yardstick.shift in comparison.py.
  shift(weightBefore, weightAfter) {
    const [wholeBefore, wholeAfter, grainBefore, grainAfter, threshold] =
      this.facts.comparison.yardstick;
    const [before, after] = [weightBefore / wholeBefore, weightAfter / wholeAfter];
    const grains = [grainBefore / wholeBefore, grainAfter / wholeAfter];
    const variance = (a, b) => before * a + after * b;
    const noise = threshold * Math.sqrt(Math.max(variance(...grains), variance(grains[1], grains[0])));
    return [before, after, Math.abs(after - before) > noise + Math.max(...grains)];
  }
}

// A frame as it is drawn. Its children are worked out only when they come into sight.
// `other` is its weight on the other side of a comparison, and `start` its left edge in weight.
class Box {
  constructor(frame, findChildren) {
    Object.assign(this, { frame, findChildren, weight: 0, count: 0, other: 0, own: null });
    Object.assign(this, { parent: null, depth: 0, start: 0, known: null });
  }

  get children() {
    if (!this.known) {
      this.known = this.findChildren().filter((child) => child.weight > 0);
      this.known.sort((a, b) => b.weight - a.weight || a.frame.index - b.frame.index);
      let start = this.start;
      for (const child of this.known) {
        Object.assign(child, { parent: this, depth: this.depth + 1, start });
        start += child.weight;
      }
    }
    return this.known;
  }

  get path() {
    const boxes = [];
    for (let box = this; box; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }
}

const ALL = { index: -1, name: "all", kind: "marker", tint: 0.5 };

function topDown(model, sums, otherSums) {
  const boxOf = (node) => {
    const box = new Box(node ? model.frames[model.frameOf[node]] : ALL, () => {
      const children = [];
      for (let child = model.firstChild[node]; child; child = model.nextSibling[child]) {
        if (sums.weight[child]) children.push(boxOf(child));
      }
      return children;
    });
    const other = otherSums ? otherSums.weight[node] : 0;
    const own = sums.ownWeight[node];
    return Object.assign(box, { weight: sums.weight[node], count: sums.count[node], other, own });
  };
  return boxOf(0);
}

// Each box owns a range of `leaves`. `cursors` holds how far up each leaf's stack it has come.
function inverted(model, sums, otherSums) {
  const leaves = new Int32Array(model.size).map((_, node) => node)
    .filter((node) => sums.ownCount[node] || otherSums?.ownCount[node]);
  const cursors = leaves.slice();

  const split = (from, to) => {
    const [oldLeaves, oldCursors] = [leaves.slice(from, to), cursors.slice(from, to)];
    const groups = new Map();
    for (let i = 0; i < oldLeaves.length; i++) {
      if (!oldCursors[i]) continue;
      const frame = model.frameOf[oldCursors[i]];
      let group = groups.get(frame);
      if (!group) groups.set(frame, (group = { size: 0, weight: 0, count: 0, other: 0, next: 0 }));
      group.size++;
      group.weight += sums.ownWeight[oldLeaves[i]];
      group.count += sums.ownCount[oldLeaves[i]];
      if (otherSums) group.other += otherSums.ownWeight[oldLeaves[i]];
    }
    let end = from;
    const boxes = [...groups].map(([frame, group]) => {
      const start = (group.next = end);
      const { weight, count, other, size } = group;
      end += size;
      const box = new Box(model.frames[frame], () => split(start, start + size));
      return Object.assign(box, { weight, count, other });
    });
    for (let i = 0; i < oldLeaves.length; i++) {
      if (!oldCursors[i]) continue;
      const place = groups.get(model.frameOf[oldCursors[i]]).next++;
      leaves[place] = oldLeaves[i];
      cursors[place] = model.parentOf[oldCursors[i]];
    }
    return boxes;
  };

  const other = otherSums ? otherSums.weight[0] : 0;
  const root = new Box(ALL, () => split(0, leaves.length));
  return Object.assign(root, { weight: sums.weight[0], count: sums.count[0], other });
}

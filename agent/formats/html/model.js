// The profile as flat arrays, and the sums over it. Nothing recurses: a stack may be very deep.
// A node's parent always has a lower number, and node 0 is the root.

async function unpack(base64) {
  const stream = new Blob([bytesOf(atob(base64))]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function bytesOf(text) {
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

// Reads what `pack` in columns.py wrote: each column's length and then its numbers, in LEB128.
class Columns {
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  next(Type) {
    const [length] = this.fill(new Int32Array(1));
    return this.fill(new Type(length));
  }

  fill(column) {
    const { bytes } = this;
    let { at } = this;
    for (let i = 0; i < column.length; i++) {
      let byte = bytes[at++];
      let value = byte & 127;
      for (let scale = 128; byte > 127; scale *= 128) value += ((byte = bytes[at++]) & 127) * scale;
      column[i] = value;
    }
    this.at = at;
    return column;
  }
}

function hashOf(name) {
  let hash = 7;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 1009;
  return hash / 1009;
}

function link(distances) {
  const [parentOf, firstChild, nextSibling] = [0, 0, 0].map(() => new Int32Array(distances.length));
  for (let node = distances.length - 1; node > 0; node--) {
    const parent = (parentOf[node] = node - distances[node]);
    nextSibling[node] = firstChild[parent];
    firstChild[parent] = node;
  }
  return { parentOf, firstChild, nextSibling };
}

class Model {
  constructor(facts, columns) {
    this.facts = facts;
    this.frames = facts.frames.map(([name, module, file, line, kind], index) => (
      { index, name, module, file, line, kind, tint: hashOf(name) }));
    const distances = columns.next(Int32Array);
    this.size = distances.length;
    this.frameOf = columns.next(Int32Array);
    Object.assign(this, link(distances));
    this.significant = new Set(facts.comparison?.significant.map((weights) => weights.join()));
    // One side, or two in a comparison: after, then before.
    this.sides = Array.from({ length: facts.comparison ? 2 : 1 }, () => ({
      nodes: columns.next(Int32Array),
      slices: columns.next(Int32Array),
      contexts: columns.next(Int32Array),
      counts: columns.next(Float64Array),
      weights: columns.next(Float64Array),
    }));
  }

  // Those of the frames that some stack has.
  kinds() {
    const { frameOf } = this;
    const present = new Uint8Array(this.frames.length);
    for (let node = 1; node < frameOf.length; node++) present[frameOf[node]] = 1;
    return new Set(this.frames.filter(({ index }) => present[index]).map(({ kind }) => kind));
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
    return { ownCount, ownWeight, count: this.accumulate(ownCount), weight: this.accumulate(ownWeight) };
  }

  accumulate(own) {
    const { parentOf } = this;
    const totals = own.slice();
    for (let node = totals.length - 1; node > 0; node--) totals[parentOf[node]] += totals[node];
    return totals;
  }

  // For each node, the value of the innermost frame on its path that has one other than 0.
  inherit(byFrame) {
    const { frameOf, parentOf } = this;
    const values = new Uint8Array(this.size);
    for (let node = 1; node < values.length; node++) {
      values[node] = byFrame[frameOf[node]] || values[parentOf[node]];
    }
    return values;
  }

  // Self and total figures by frame. A recursive function counts once in a stack.
  byFunction({ ownWeight, ownCount, weight, count }) {
    const { frames, frameOf, parentOf, firstChild, nextSibling } = this;
    const [self, selfCount, total] = [0, 0, 0].map(() => new Float64Array(frames.length));
    const [active, sampled] = [0, 0].map(() => new Int32Array(frames.length));
    let node = firstChild[0];
    while (node) {
      const frame = frameOf[node];
      self[frame] += ownWeight[node];
      selfCount[frame] += ownCount[node];
      if (active[frame]++ === 0) total[frame] += weight[node];
      let next = 0;
      if (count[node]) {
        sampled[frame] = 1;
        next = firstChild[node];
      }
      for (; node && !next; node = parentOf[node]) {
        active[frameOf[node]]--;
        next = nextSibling[node];
      }
      node = next;
    }
    return frames.filter(({ index }) => sampled[index]).map((frame) => (
      { frame, self: self[frame.index], selfCount: selfCount[frame.index], total: total[frame.index] }));
  }

  // A box's two shares, and whether significance.py found that they differ by more than noise.
  delta(weightBefore, weightAfter) {
    const [wholeBefore, wholeAfter] = this.facts.comparison.wholes;
    const significant = this.significant.has(`${weightBefore},${weightAfter}`);
    return [weightBefore / wholeBefore, weightAfter / wholeAfter, significant];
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
  const found = [];
  for (let node = 1; node < model.size; node++) {
    if (sums.ownCount[node] || otherSums?.ownCount[node]) found.push(node);
  }
  const leaves = new Int32Array(found);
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

// A tree of stacks in flat arrays. Node 0 is the root, and a node's parent has a lower number.
// Nothing recurses, since a stack may be very deep.

import { sumBy, take } from "./columns.js";

export class Tree {
  #totals = new WeakMap();

  // `ends` has the node at which each stack ends.
  constructor(distances, keys, ends) {
    const size = distances.length;
    const [parents, firstChild, nextSibling] = [0, 0, 0].map(() => new Int32Array(size));
    for (let node = size - 1; node > 0; node--) {
      const parent = (parents[node] = node - distances[node]);
      nextSibling[node] = firstChild[parent];
      firstChild[parent] = node;
    }
    Object.assign(this, { size, parents, firstChild, nextSibling, keys, ends });
  }

  *children(node) {
    for (let child = this.firstChild[node]; child; child = this.nextSibling[child]) yield child;
  }

  // Of a value for each stack, the sum that ends in each node.
  own(byStack) {
    return sumBy(this.ends, byStack, this.size);
  }

  // Adds to each node's value those of all the nodes below it, in place.
  accumulate(totals) {
    const { parents } = this;
    for (let node = totals.length - 1; node > 0; node--) totals[parents[node]] += totals[node];
    return totals;
  }

  // Of a value for each stack, the sum that passes through each node.
  totals(byStack) {
    if (!this.#totals.has(byStack)) this.#totals.set(byStack, this.accumulate(this.own(byStack)));
    return this.#totals.get(byStack);
  }

  // Flags for nodes, from flags for keys.
  nodesWith(flaggedKeys) {
    return take(flaggedKeys, this.keys).fill(0, 0, 1);
  }

  // Flags the stacks that have one of these nodes.
  stacksThrough(flaggedNodes) {
    const { parents } = this;
    const flags = flaggedNodes.slice();
    for (let node = 1; node < flags.length; node++) flags[node] |= flags[parents[node]];
    return take(flags, this.ends);
  }

  // Sums the stacks that end in each key, and those that have it anywhere.
  byKey(byStack, size) {
    this.outermostKeys ??= this.outermost(this.keys, size);
    const self = sumBy(take(this.keys, this.ends), byStack, size);
    return { self, total: this.oncePerStack(this.outermostKeys, byStack, size) };
  }

  // The nodes' groups, but -1 below a node of the same group. That counts a recursive call once.
  outermost(groups, size) {
    const { parents, firstChild, nextSibling } = this;
    const result = new Int32Array(this.size).fill(-1);
    const active = new Int32Array(size);
    let node = firstChild[0];
    while (node) {
      if (groups[node] >= 0 && active[groups[node]]++ === 0) result[node] = groups[node];
      let next = firstChild[node];
      for (; node && !next; node = parents[node]) {
        if (groups[node] >= 0) active[groups[node]]--;
        next = nextSibling[node];
      }
      node = next;
    }
    return result;
  }

  oncePerStack(outermost, byStack, size) {
    const totals = this.totals(byStack);
    const sums = new Float64Array(size);
    for (let node = 1; node < totals.length; node++) {
      if (outermost[node] >= 0) sums[outermost[node]] += totals[node];
    }
    return sums;
  }
}

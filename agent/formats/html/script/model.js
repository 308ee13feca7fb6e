// The frames, trees and samples that stacks.py describes. A tree is decoded when it is first
// needed.

import { take } from "./columns.js";
import { Tree } from "./tree.js";

export class Model {
  #sites = null;

  constructor(facts, numbers) {
    Object.assign(this, { facts, numbers, functions: facts.functions, lines: facts.lines });
    this.frames = facts.frames.map((row, index) => {
      if (!row) return null;
      const [id, labels, functionIndex, module, file, line, kind, library] = row;
      const tint = (parseInt(id, 16) % 101) / 101;
      return {
        index,
        id,
        name: labels[0],
        labels,
        functionIndex,
        module,
        file,
        line,
        kind,
        tint,
        library: facts.libraries[library],
        isFolded: index >= facts.firstFolded,
      };
    });
    const present = this.frames.filter(Boolean);
    for (const namesakes of Map.groupBy(present, ({ name }) => name).values()) {
      const modules = new Set(namesakes.map(({ module }) => module));
      for (const frame of namesakes) frame.hasNamesake = modules.size > 1;
    }
    this.framesById = new Map(present.map((frame) => [frame.id, frame]));
    this.calls = this.#tree(facts.calls, numbers.steps(facts.calls.ends));
    this.drawnAs = numbers.steps(facts.drawnAs);
    this.graph = this.#tree(facts.graph, take(this.drawnAs, this.calls.ends));
    this.graph.repeats = numbers.column(facts.repeats);
    this.layers = numbers.column(facts.layers);
    this.cells = Object.fromEntries(
      Object.entries(facts.cells).map(([name, offset]) => [
        name,
        numbers.column(offset, name === "weights" ? Float64Array : Int32Array),
      ]),
    );
  }

  #tree({ distances, keys }, ends) {
    return new Tree(this.numbers.column(distances), this.numbers.column(keys), ends);
  }

  get sites() {
    return (this.#sites ??= this.#tree(
      this.facts.sites,
      this.numbers.steps(this.facts.sites.ends),
    ));
  }

  // The weight and the number of samples of each stack, in these contexts and slices of time.
  sum(wantedContexts, [first, end] = [0, Infinity]) {
    const { stacks, slices, contexts, counts, weights } = this.cells;
    const [weight, count] = [0, 0].map(() => new Float64Array(this.layers.length));
    for (let i = 0; i < stacks.length; i++) {
      if (slices[i] < first || slices[i] >= end || !wantedContexts[contexts[i]]) continue;
      weight[stacks[i]] += weights[i];
      count[stacks[i]] += counts[i];
    }
    return { weight, count };
  }

  flagFrames(isWanted) {
    return Uint8Array.from(this.frames, (frame) => frame !== null && isWanted(frame));
  }

  // Flags the nodes of `calls` or `graph` that are one of these frames, or have one folded into
  // them.
  nodesShowing(tree, flaggedFrames) {
    const flags = tree.nodesWith(flaggedFrames);
    if (tree === this.calls) return flags;
    const { drawnAs } = this;
    const { keys } = this.calls;
    for (let node = 1; node < keys.length; node++)
      flags[drawnAs[node]] |= flaggedFrames[keys[node]];
    return flags;
  }
}

export function sourceOf({ file, line, module }) {
  const place = file && (line ? `${file}:${line}` : file);
  // A module in brackets, such as [heap], is no file.
  return place && module && module[0] !== "[" ? `${place} in ${module}` : place || module || "";
}

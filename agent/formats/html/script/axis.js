// The timeline's axis, as timeline.py cut it. A slice lies between two edges, and a bar is one or
// more slices.

import { stretchOfTime } from "./figures.js";

export class Axis {
  constructor({ edges, step, roundSteps, recorded }) {
    Object.assign(this, { step, roundSteps });
    // `steps` counts bars from a round time of the clock.
    this.edges = edges.map(([x, steps, time, label]) => ({
      x: x / edges.at(-1)[0],
      steps,
      time,
      label,
    }));
    this.barWidth = 1 / edges.at(-1)[0];
    this.bars = [];
    this.barOfSlice = Int32Array.from(recorded, (length, slice) => {
      if (Number.isInteger(this.edges[slice].steps))
        this.bars.push({ range: [slice, slice], recorded: 0 });
      const bar = this.bars.at(-1);
      bar.range[1]++;
      bar.recorded += length;
      return this.bars.length - 1;
    });
  }

  // The left edge and the width of a range of slices, as fractions of the axis.
  extentOf([first, end]) {
    return [this.edges[first].x, this.edges[end].x - this.edges[first].x];
  }

  barAt(fraction) {
    return Math.max(
      this.bars.findLastIndex(({ range: [first] }) => this.edges[first].x <= fraction),
      0,
    );
  }

  lengthOf([first, end]) {
    return Math.round(((this.edges[end].steps - this.edges[first].steps) * this.step) / 1e6) * 1e6;
  }

  describe([first, end]) {
    const length = stretchOfTime(this.lengthOf([first, end]));
    return `${this.edges[first].label} to ${this.edges[end].label} (${length})`;
  }

  // Edges at round times and after gaps, at least this fraction apart.
  ticks(distance) {
    const every = this.roundSteps.find((steps) => steps * this.barWidth >= distance) ?? Infinity;
    let free = 0;
    return this.bars.flatMap(({ range: [first], recorded }, index) => {
      const edge = this.edges[first];
      const followsGap = this.bars[index - 1]?.recorded === 0;
      const isWanted =
        edge.steps % every === 0 ||
        followsGap ||
        (!index && this.bars.some((bar) => !bar.recorded));
      if (!isWanted || !recorded || edge.x < free) return [];
      free = edge.x + distance * 0.99;
      return [edge];
    });
  }
}

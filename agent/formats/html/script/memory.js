// The sizes of the heaps against time, under the timeline and on the same axis.

import { byId, clearedContext, element, swatch } from "./dom.js";
import { size } from "./figures.js";
import { shade, themed } from "./theme.js";
import { addTooltip } from "./tooltip.js";

const LINE_DEPTH = 1.8;

export class MemoryChart {
  constructor({ kinds, timeline: { memory } }, axis) {
    Object.assign(this, { lines: memory, kinds, axis, canvas: byId("memory") });
    this.peak = Math.max(
      ...memory.map(({ points }) => Math.max(...points.map(([, bytes]) => bytes))),
    );
    byId("memory-caption").textContent = `from 0 to ${size(this.peak)}`;
    byId("memory-section").hidden = false;
    addTooltip(
      this.canvas,
      (place) => place && this.describe(axis.bars[axis.barAt(place.x / this.canvas.clientWidth)]),
    );
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  describe({ range: [first, end], recorded }) {
    const rows = this.lines
      .filter(({ points }) => recorded && points[0][0] < end && first <= points.at(-1)[0])
      .map(
        ({ whose, name, points }) =>
          `${whose}${name} ${size(points.findLast(([slice]) => slice < end)[1])}`,
      );
    return rows.length ? [this.axis.edges[end].label, ...rows] : null;
  }

  show({ range }) {
    this.range = range;
    this.draw();
  }

  draw() {
    const { axis } = this;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const context = clearedContext(this.canvas);
    context.fillStyle = themed("--line");
    context.fillRect(0, height - 1, width, 1);
    if (this.range) {
      const [x, extent] = axis.extentOf(this.range);
      context.fillRect(x * width, 0, extent * width, height);
    }
    Object.assign(context, { lineWidth: 2, lineJoin: "round", lineCap: "round" });
    const keys = new Map();
    for (const { name, kind, points } of this.lines) {
      context.strokeStyle = shade(this.kinds[kind], LINE_DEPTH);
      keys.set(name, element("span", [swatch(context.strokeStyle), name]));
      context.beginPath();
      points.forEach(([slice, bytes], index) => {
        const place = [
          axis.edges[slice + 1].x * width,
          height - 1 - (bytes / (this.peak || 1)) * (height - 4),
        ];
        const since = axis.bars.slice(
          axis.barOfSlice[points[index - 1]?.[0] ?? slice],
          axis.barOfSlice[slice],
        );
        if (since.some(({ recorded }) => !recorded)) context.moveTo(...place);
        context.lineTo(...place);
      });
      context.stroke();
    }
    byId("memory-legend").replaceChildren(...keys.values());
  }
}

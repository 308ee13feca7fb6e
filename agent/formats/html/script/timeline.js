// Draws and describes weight against time, with the stalls and the chosen range.

import { Axis } from "./axis.js";
import { barHeights } from "./bars.js";
import { Brush } from "./brush.js";
import { total } from "./columns.js";
import { byId, clearedContext } from "./dom.js";
import { amount, lengthOfTime, stretchOfTime } from "./figures.js";
import { shade, themed } from "./theme.js";
import { addTooltip } from "./tooltip.js";

const AXIS_HEIGHT = 15;
const MARK_HEIGHT = 8;
const MARK_WIDTH = 6;

export class Timeline {
  constructor(facts, actions) {
    const canvas = byId("timeline");
    Object.assign(this, { canvas, stalls: facts.stalls, axis: new Axis(facts) });
    this.brush = new Brush(this, actions);
    addTooltip(
      canvas,
      (place) => place && (this.stallAt(place)?.lines ?? this.describe(this.barAt(place.x))),
    );
    new ResizeObserver(() => this.draw()).observe(canvas);
    byId("timeline-section").hidden = false;
  }

  barAt(x) {
    return this.axis.barAt(x / this.canvas.clientWidth);
  }

  // The left edge and the width of a range of slices, in pixels.
  extentOf(range, leastWidth = 0) {
    const [x, width] = this.axis
      .extentOf(range)
      .map((fraction) => fraction * this.canvas.clientWidth);
    return width < leastWidth ? [x - (leastWidth - width) / 2, leastWidth] : [x, width];
  }

  stallAt({ x, y }) {
    return this.stalls.find(({ range }) => {
      const [left, width] = this.extentOf(range, MARK_WIDTH + 4);
      return y <= MARK_HEIGHT + 2 && x >= left && x <= left + width;
    });
  }

  describe(bar) {
    const { range, recorded } = this.axis.bars[bar];
    const { event, lit } = this.selection;
    const { heights, rest, unsampled } = this.bars;
    const layers = heights[bar];
    if (!recorded) return [this.axis.describe(range), "Nothing was recorded"];
    const lines = [
      this.axis.describe(range),
      `${amount(total(layers), event)} of ${event.measure}`,
    ];
    if (lit)
      lines.push(`${amount(total(layers.subarray(0, rest)), event)} of it in ${this.whatIsLit()}`);
    if (layers[unsampled]) lines.push(`${lengthOfTime(layers[unsampled])} of it unsampled`);
    if (recorded < 0.99 * this.axis.step)
      lines.push(`Recorded for only ${stretchOfTime(recorded)}`);
    return lines;
  }

  whatIsLit() {
    const { picked, found, inZoom } = this.selection;
    return [picked?.name ?? (found && "the matches"), inZoom && "the zoom"]
      .filter(Boolean)
      .join(" in ");
  }

  show(selection) {
    const { axis } = this;
    const { model, contexts, lit, event } = (this.selection = selection);
    this.bars = selection.remember("bars", [model, contexts, lit], () =>
      barHeights(selection, axis),
    );
    const { heights, unsampled } = this.bars;
    this.peak = Math.max(...heights.map(total));
    const notes = [
      `${event.measure} in each ${stretchOfTime(axis.step)}, up to ${amount(this.peak, event)}`,
      lit && `colour is ${this.whatIsLit()}`,
      !lit &&
        heights.some((layers) => layers[unsampled] > this.peak / 25) &&
        "grey was not sampled",
      this.stalls.length && "red marks a stall",
      axis.bars.some(({ recorded }) => !recorded) && "hatched was not recorded",
    ];
    byId("timeline-caption").textContent = notes.filter(Boolean).join("; ");
    this.draw();
  }

  draw() {
    const { axis, canvas } = this;
    const { range, cursor } = this.brush;
    const context = clearedContext(canvas);
    const floor = canvas.clientHeight - AXIS_HEIGHT;
    const ceiling = this.stalls.length ? MARK_HEIGHT + 1 : 2;
    const { heights, colours, rest } = this.bars;
    const fills = colours.map((colour, layer) => shade(colour, layer === rest ? 0.05 : 0.85));
    axis.bars.forEach((bar, index) => {
      const [x, width] = this.extentOf(bar.range);
      context.globalAlpha =
        range && (bar.range[1] <= range[0] || bar.range[0] >= range[1]) ? 0.3 : 1;
      if (!bar.recorded) hatch(context, x, width, floor);
      let y = floor;
      heights[index].forEach((weight, layer) => {
        const height = (weight / (this.peak || 1)) * (floor - ceiling);
        context.fillStyle = fills[layer];
        context.fillRect(x, (y -= height), width - (width > 3.5 ? 1 : 0), height);
      });
    });
    context.globalAlpha = 1;
    context.fillStyle = themed("--more");
    for (const stall of this.stalls) {
      const [x, width] = this.extentOf(stall.range, MARK_WIDTH);
      context.fillRect(x, 1, width, MARK_HEIGHT - 2);
    }
    this.drawTicks(context, floor);
    const outline = (slices, colour) => {
      const [x, width] = this.extentOf(slices, 3);
      Object.assign(context, { strokeStyle: themed(colour), lineWidth: 1.5 });
      context.strokeRect(x, 1, width, floor - 1);
    };
    if (range) outline(range, "--accent");
    if (canvas.matches(":focus-visible")) outline(axis.bars[cursor].range, "--text");
    byId("range").textContent = range ? axis.describe(range) : "Click a bar, or drag";
    byId("range-options").textContent = range
      ? `--since ${axis.edges[range[0]].time} --until ${axis.edges[range[1]].time}`
      : "";
    byId("clear-range").hidden = !range;
  }

  drawTicks(context, floor) {
    const { axis } = this;
    const { clientWidth } = this.canvas;
    context.fillStyle = themed("--quiet");
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    const longest = axis.edges.reduce(
      (best, { label }) => (label.length > best.length ? label : best),
      "",
    );
    const { width } = context.measureText(longest);
    for (const { x, label } of axis.ticks((width + 24) / clientWidth)) {
      if (x * clientWidth + width + 4 > clientWidth) break;
      context.fillRect(x * clientWidth, floor, 1, 6);
      context.fillText(label, x * clientWidth + 4, floor + 12);
    }
  }
}

function hatch(context, x, width, height) {
  context.save();
  context.beginPath();
  context.rect(x + 0.5, 2, width - 1.5, height - 2);
  context.clip();
  context.beginPath();
  for (let left = x - height; left < x + width; left += 6) {
    context.moveTo(left, height);
    context.lineTo(left + height, 0);
  }
  Object.assign(context, { strokeStyle: themed("--quiet"), lineWidth: 0.5 }).stroke();
  context.restore();
}

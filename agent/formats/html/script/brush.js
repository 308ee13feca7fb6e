// Chooses a range on the timeline: by a click, a drag, the arrows, or a stall's mark.

import { byId } from "./dom.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -1e9, End: 1e9 };

export class Brush {
  // Both are bars. A range that is being made reaches from the one to the other.
  anchor = 0;
  cursor = 0;
  isExtending = false;

  constructor(timeline, actions) {
    Object.assign(this, { timeline, actions });
    const listeners = {
      pointerdown: this.onPress,
      pointermove: this.onDrag,
      pointerup: this.onRelease,
      keydown: this.onKey,
      keyup: () => this.finish("range"),
      pointercancel: this.cancel,
      focus: () => timeline.draw(),
      blur: this.cancel,
    };
    for (const [name, listener] of Object.entries(listeners)) {
      timeline.canvas.addEventListener(name, listener.bind(this));
    }
    byId("clear-range").addEventListener("click", () => this.select(undefined));
  }

  // The range that is being made, or else the one that is chosen.
  get range() {
    if (!this.isExtending) return this.timeline.selection.range;
    const { bars } = this.timeline.axis;
    const [first, last] = [this.anchor, this.cursor].sort((a, b) => a - b);
    return [bars[first].range[0], bars[last].range[1]];
  }

  select(range, gesture) {
    const [since, until] = range?.map((edge) => this.timeline.axis.edges[edge].time) ?? ["", ""];
    this.isExtending = false;
    this.actions.change({ since, until }, gesture);
  }

  // Browsers limit how often the address may change, so it waits for the button or key to go up.
  finish(gesture) {
    if (this.isExtending) this.select(this.range, gesture);
  }

  cancel() {
    this.isExtending = false;
    this.timeline.draw();
  }

  selectNextStall() {
    const { stalls } = this.timeline;
    const start = this.range?.[0] ?? -1;
    if (stalls.length)
      this.select((stalls.find(({ range }) => range[0] > start) ?? stalls[0]).range);
  }

  onPress({ offsetX: x, offsetY: y, pointerId, button }) {
    if (button !== 0) return;
    const stall = this.timeline.stallAt({ x, y });
    this.cursor = this.anchor = this.timeline.barAt(x);
    this.isExtending = !stall;
    if (stall) this.select(stall.range);
    else this.timeline.canvas.setPointerCapture(pointerId);
  }

  onDrag({ offsetX, pointerId }) {
    if (!this.timeline.canvas.hasPointerCapture(pointerId)) return;
    this.cursor = this.timeline.barAt(offsetX);
    this.timeline.draw();
  }

  onRelease() {
    const isClick = this.isExtending && this.cursor === this.anchor;
    if (isClick && String(this.range) === String(this.timeline.selection.range))
      this.select(undefined);
    else this.finish();
  }

  onKey(event) {
    const { key, shiftKey } = event;
    const isPick = key === "Enter" || key === " ";
    if (event.altKey || event.ctrlKey || event.metaKey || !(key in STEPS || isPick)) return;
    event.preventDefault();
    const last = this.timeline.axis.bars.length - 1;
    this.cursor = Math.min(Math.max(this.cursor + (STEPS[key] ?? 0), 0), last);
    if (!shiftKey) this.anchor = this.cursor;
    this.isExtending = shiftKey || isPick;
    this.timeline.draw();
  }
}

// The flame graph: its layout, its scrolling and its cursor.
// The canvas is only as tall as its viewport, and draws the rows that are scrolled into it.

import { appearanceOf } from "./appearance.js";
import { byId, clearedContext, element, swatch } from "./dom.js";
import { Painter, ROW } from "./painter.js";
import { shade } from "./theme.js";
import { addTooltip } from "./tooltip.js";

const MIN_WIDTH = 0.4;
const ROWS_ABOVE_ZOOM = 2;
const MAX_LEGEND = 12;

export class Graph {
  constructor(actions) {
    this.viewport = byId("graph");
    this.canvas = byId("graph-canvas");
    this.viewport.addEventListener("scroll", () => this.draw());
    this.canvas.addEventListener("click", ({ offsetX, offsetY, shiftKey }) => {
      const box = this.boxAt({ x: offsetX, y: offsetY });
      if (box && shiftKey) actions.pickHere(box);
      else if (box) actions.zoom(box);
    });
    addTooltip(this.canvas, (place) => {
      const box = place && this.boxAt(place);
      if (box?.frame !== this.hovered) {
        this.hovered = box?.frame;
        this.draw();
      }
      return box && this.appearance.describe(box);
    });
    new ResizeObserver(() => this.show(this.selection)).observe(this.viewport);
  }

  show(selection) {
    const { zoomed } = selection;
    const isNew = zoomed !== this.selection?.zoomed;
    const place = ({ zoomed: { frame, depth }, view }) => `${frame.id} ${depth} ${view.inverted}`;
    const hasMoved = !this.selection || place(selection) !== place(this.selection);
    Object.assign(this, { selection, appearance: appearanceOf(selection) });
    if (isNew) this.cursor = zoomed;
    this.layOut();
    if (hasMoved) this.viewport.scrollTop = (zoomed.depth - ROWS_ABOVE_ZOOM) * ROW;
    this.showLegend();
    this.draw();
  }

  // Finds the boxes that are wide enough to see, row by row. The cursor's always are.
  layOut() {
    const { zoomed } = this.selection;
    const { path } = this.cursor;
    this.scale = this.viewport.clientWidth / (zoomed.weight || 1);
    this.rows = zoomed.path.map((box) => [box]);
    for (;;) {
      const below = [];
      for (const box of this.rows.at(-1)) {
        for (const child of box.children) {
          if (child.weight * this.scale >= MIN_WIDTH || child === path[child.depth])
            below.push(child);
          else if (box !== path[box.depth]) break;
        }
      }
      if (!below.length) break;
      this.rows.push(below);
    }
    byId("graph-extent").style.height =
      `${Math.max((this.rows.length + 2) * ROW, this.viewport.clientHeight)}px`;
    this.canvas.style.height = `${this.viewport.clientHeight}px`;
  }

  extentOf(box) {
    const { zoomed } = this.selection;
    if (box.depth <= zoomed.depth) return [0, this.viewport.clientWidth];
    return [(box.start - zoomed.start) * this.scale, box.weight * this.scale];
  }

  // The children that are too narrow to draw, as one. Left blank, they would pass for self time.
  sliversBelow({ children }) {
    const first = children.find(({ weight }) => weight * this.scale < MIN_WIDTH);
    const last = children.at(-1);
    return first && { ...first, weight: last.start + last.weight - first.start };
  }

  boxAt({ x, y }) {
    return this.rows[Math.floor((y + this.viewport.scrollTop) / ROW)]?.find((box) => {
      const [left, width] = this.extentOf(box);
      return x >= left && x < left + Math.max(width, 1);
    });
  }

  // Scrolls as little as shows the box, with this many rows below it.
  moveTo(box, rowsBelow = 2) {
    this.cursor = box;
    this.layOut();
    const { scrollTop, clientHeight } = this.viewport;
    const top = box.depth * ROW;
    const least = top + (1 + rowsBelow - Math.floor(clientHeight / ROW)) * ROW;
    this.viewport.scrollTop = Math.min(top, Math.max(scrollTop, least));
    this.viewport.scrollIntoView({ block: "nearest" });
    this.draw();
  }

  // The box that an arrow, Home or End leads to.
  neighbour(key) {
    const { cursor, rows } = this;
    const beside = (step) => rows[cursor.depth][rows[cursor.depth].indexOf(cursor) + step];
    const below = (box) => rows[box.depth + 1]?.find(({ parent }) => parent === box);
    let deepest = cursor;
    while (key === "End" && below(deepest)) deepest = below(deepest);
    const boxes = {
      ArrowUp: cursor.parent,
      ArrowDown: below(cursor),
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
      Home: rows[0][0],
      End: deepest,
    };
    return boxes[key] ?? cursor;
  }

  // The colours that are in sight. Libraries are many, so the widest come first.
  showLegend() {
    const { facts, view } = this.selection;
    const areas = new Map();
    for (const box of this.rows.slice(1).flat()) {
      const [colour] = this.appearance.colourOf(box);
      areas.set(colour, (areas.get(colour) ?? 0) + this.extentOf(box)[1]);
    }
    let colours = Object.values(facts.kinds).filter((colour) => areas.has(colour));
    if (facts.comparison) colours = Object.values(this.selection.scale.colours);
    else if (view.libraries)
      colours = [...areas.keys()].sort((a, b) => areas.get(b) - areas.get(a));
    const keys = colours
      .slice(0, MAX_LEGEND)
      .map((colour) => element("span", [swatch(shade(colour)), colour[0]]));
    byId("legend").replaceChildren(...keys);
  }

  draw() {
    const { cursor } = this;
    const { zoomed, facts } = this.selection;
    const { scrollTop, clientHeight } = this.viewport;
    const context = clearedContext(this.canvas);
    context.translate(0, -scrollTop);
    const painter = new Painter(context, this.selection, this.appearance);
    const first = Math.floor(scrollTop / ROW);
    for (const box of this.rows.slice(first, first + clientHeight / ROW + 2).flat()) {
      painter.box(box, ...this.extentOf(box));
      const slivers = box.depth >= zoomed.depth && this.sliversBelow(box);
      if (slivers) painter.slivers(slivers, ...this.extentOf(slivers));
      if (box.frame === this.hovered) painter.outline(box, ...this.extentOf(box), 1);
    }
    const where = facts.comparison ? "here on this side" : "here";
    if (!zoomed.weight) painter.message(`There are no samples ${where}.`, zoomed.depth + 1);
    if (cursor !== zoomed) {
      const [x, width] = this.extentOf(cursor);
      const extra = Math.max(9 - width, 0);
      painter.outline(cursor, x - extra / 2, width + extra, 2);
    }
    const [name, source, figures] = this.appearance.describe(cursor);
    const detail = `${name}: ${figures}${source && `. ${source}`}`;
    if (byId("detail").textContent !== detail) byId("detail").textContent = detail;
    byId("detail").classList.toggle("at-root", !cursor.depth);
  }
}

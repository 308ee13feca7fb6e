// Paints one box of the flame graph, with as much of its label as fits.

import { shade, themed } from "./theme.js";

export const ROW = 18;

const MATCH = ["", 322, 90];
const SHORT_ROOM = 7;
const ROOM_FOR_COUNT = 11;

// As `fit` in labels.py, which made the labels.
function fit(labels, room) {
  const last = labels.at(-1);
  const cut =
    room < SHORT_ROOM ? last.slice(0, room) : `${last.slice(0, room - 1).replace(/…$/, "")}…`;
  return labels.find((label) => label.length <= room) ?? cut;
}

export class Painter {
  constructor(context, selection, appearance) {
    Object.assign(this, {
      context,
      selection,
      appearance,
      ink: themed("--text"),
      accent: themed("--accent"),
      quiet: themed("--quiet"),
    });
    context.font = `11px ${themed("--mono")}`;
    context.textBaseline = "middle";
    this.characterWidth = context.measureText("m").width;
  }

  box(box, x, width) {
    const { context } = this;
    const { marking, zoomed, facts } = this.selection;
    const isMarked = marking?.isMarked(box);
    context.globalAlpha = isMarked === false || (!isMarked && box.depth < zoomed.depth) ? 0.45 : 1;
    // In a comparison the colour is the answer, so a match keeps it.
    context.fillStyle =
      isMarked && !facts.comparison ? shade(MATCH, 0.8) : shade(...this.appearance.colourOf(box));
    context.beginPath();
    context.roundRect(
      x,
      box.depth * ROW,
      width > 3 ? width - 1 : Math.max(width, isMarked ? 1 : 0),
      ROW - 1,
      width > 6 ? 2.5 : 0,
    );
    context.fill();
    context.globalAlpha = Math.min(context.globalAlpha + 0.25, 1);
    this.#label(box, x, width);
    if (isMarked && facts.comparison) this.outline(box, x, width, 1.5, this.accent);
  }

  #label(box, x, width) {
    const { context, characterWidth } = this;
    const room = Math.floor((width - 5) / characterWidth);
    if (room < 3) return;
    const y = (box.depth + 0.5) * ROW;
    const count = box.repeats > 1 && room >= ROOM_FOR_COUNT ? ` ×${box.repeats}` : "";
    const label = fit(box.frame.labels, room - count.length) + count;
    context.fillStyle = this.ink;
    context.fillText(label, x + 3, y, width - 4);
    if (label.length + 7 > room) return;
    const figure = this.appearance.figureOf(box);
    if (label.length + figure.length + 2 > room) return;
    context.globalAlpha *= 0.72;
    context.fillText(figure, x + width - 5 - figure.length * characterWidth, y);
  }

  slivers({ depth }, x, width) {
    Object.assign(this.context, { globalAlpha: 0.15, fillStyle: this.quiet });
    this.context.fillRect(x, depth * ROW, width, ROW - 1);
  }

  outline(box, x, width, thickness, colour = this.ink) {
    Object.assign(this.context, { globalAlpha: 1, lineWidth: thickness, strokeStyle: colour });
    const inset = thickness / 2;
    this.context.strokeRect(
      x + inset,
      box.depth * ROW + inset,
      Math.max(width - 1 - thickness, inset),
      ROW - 1 - thickness,
    );
  }

  message(text, depth) {
    Object.assign(this.context, { globalAlpha: 1, fillStyle: this.quiet });
    this.context.fillText(text, 3, (depth + 0.5) * ROW);
  }
}

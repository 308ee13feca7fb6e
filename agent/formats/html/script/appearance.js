// What a box looks like and says, in a profile and in a comparison.

import { changeOf } from "./changes.js";
import { amount, amountInSamples, grouped, percent, points, signedAmount } from "./figures.js";
import { sourceOf } from "./model.js";

export function appearanceOf(selection) {
  return selection.facts.comparison ? ofComparison(selection) : ofProfile(selection);
}

export function colourOfFrame({ facts, view }, frame) {
  return view.libraries && frame.kind !== "marker" ? frame.library : facts.kinds[frame.kind];
}

function heading({ frame, repeats, depth }) {
  const hint = frame.isFolded && depth ? "Press f to unfold it" : "";
  const recursion = repeats > 1 ? `Recursive, up to ${grouped(repeats)} deep` : "";
  return [frame.name, [sourceOf(frame), recursion, hint].filter(Boolean).join(". ")];
}

function ofProfile(selection) {
  const { event, chosen, covered, zoomed, inZoom } = selection;
  const shareOf = (weight) => `${percent(weight / chosen.weight)} of ${event.measure}`;
  return {
    colourOf: ({ frame }) => [colourOfFrame(selection, frame), 0.3 + 0.45 * frame.tint],
    figureOf(box) {
      if (box.depth < zoomed.depth) return "";
      return event.exact ? amount(box.weight, event) : percent(box.weight / covered.weight);
    },
    describe(box) {
      const lines = [...heading(box), `${shareOf(box.weight)}, ${amountInSamples(box, event)}`];
      if (box.own) lines.push(`In itself: ${shareOf(box.own)}, ${amount(box.own, event)}`);
      if (inZoom && box.depth > zoomed.depth)
        lines.push(`${percent(box.weight / covered.weight)} of the zoom`);
      if (box.depth > 1)
        lines.push(`${percent(box.weight / box.parent.weight)} of the frame above`);
      return lines;
    },
  };
}

function ofComparison(selection) {
  const { event, scale } = selection;
  const { comparison } = selection.facts;
  const isAbsolute = scale === comparison.amounts;
  const difference = ({ weights: [before, after] }) => signedAmount(after - before, event);
  const figure = (change) => (isAbsolute ? difference(change) : `${points(change.change)} points`);
  return {
    colourOf(box) {
      const { direction, change } = changeOf(selection, box);
      const strength = Math.min(Math.abs(change) / comparison.strongest, 1);
      return [scale.colours[direction], direction in scale.margins ? 0.15 + 0.85 * strength : 0.1];
    },
    figureOf(box) {
      const change = changeOf(selection, box);
      return change.direction === "share only" ? `same ${event.quantity}` : figure(change);
    },
    describe(box) {
      const change = changeOf(selection, box);
      const [before, after] = change.weights.map((weight) => amount(weight, event));
      const noise =
        change.direction in scale.margins && !event.exact ? ", beyond sampling noise" : "";
      return [
        ...heading(box),
        `${scale.headings[change.direction]}: ${figure(change)}${noise}`,
        `Before: ${before}, ${percent(change.before)}`,
        `After: ${after}, ${percent(change.after)}${isAbsolute ? " of the whole before" : ""}`,
      ];
    },
  };
}

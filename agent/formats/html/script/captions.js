// Says what the graph covers, and what the search matched in it.

import { button, byId, element } from "./dom.js";
import { amount, amountInSamples, counted, percent } from "./figures.js";
import { MAX_PLACES } from "./places.js";

export function showScope(selection, actions) {
  const { event, chosen, covered, inZoom, down, up, range, view } = selection;
  const { comparison } = selection.facts;
  const side = comparison ? ` ${view.before ? "before" : "after"}` : "";
  const whole = `${event.measure}${side}${range ? " in the range" : ""}`;
  const figures = amountInSamples(covered, event);
  byId("whole").textContent = inZoom
    ? `${percent(covered.weight / chosen.weight)} of ${whole}: ${figures}`
    : `Widths are ${whole}: ${figures}`;
  byId("verdict").textContent = comparison ? selection.scale.verdict : "";

  const chip = (key, words, { frames }) => {
    if (!frames.length) return [];
    const content = [words, element("span", element("bdi", frames.at(-1).name), "code"), "×"];
    return button(content, "Undo this zoom", () => actions.change({ [key]: "" }), "chip");
  };
  const leaf = up.frames.length > 1 ? `Ending in ${up.frames[0].labels.at(-1)}, from` : "Ending in";
  byId("zooms").replaceChildren(
    ...[chip("zoom", "Zoomed into", down), chip("leaves", leaf, up)].flat(),
  );
}

function matchedText(selection) {
  const { matched, covered, event, inZoom, range, facts } = selection;
  const scope = inZoom ? "the zoom" : range ? "the range" : event.measure;
  if (facts.comparison) {
    const [before, after] = selection
      .sides(matched)
      .map(
        (weight, side) =>
          `${percent(weight / selection.scale.wholes[side])} (${amount(weight, event)})`,
      );
    return `Matched ${before} before and ${after} after${inZoom ? ", in the zoom" : ""}`;
  }
  const found = event.exact ? amount(matched.weight, event) : counted(matched.count, "sample");
  return `Matched ${percent(matched.weight / covered.weight)} of ${scope}, ${found}`;
}

function adviceOn({ found, matched, places, picked, view }, actions) {
  const link = (text, onClick) => button(text, "", onClick, "link");
  if (found.isInvalid) return "This is not a valid regular expression, so it was taken as text.";
  if (found.hasOtherCase)
    return link("Ignore case", () => actions.search(`(?i)${view.search.trim()}`));
  if (found.isNoFunction) return "These frames are not functions, so --focus does not select them.";
  if (picked || places.length) return "";
  if (matched.weight) return "The graph leaves these frames out.";
  return matched.other ? link("Show the other side", actions.switchSide) : "";
}

export function showMatches(selection, actions) {
  byId("matched").textContent = selection.found ? matchedText(selection) : "";
  byId("advice").replaceChildren(selection.found ? adviceOn(selection, actions) : "");
  byId("search").ariaInvalid = Boolean(selection.found?.isInvalid);
}

// `index` is that of the place that the cursor was last sent to, or -1.
export function showPlace({ places: { length } }, index) {
  const count = length > MAX_PLACES ? `over ${MAX_PLACES} places` : counted(length, "place");
  byId("places").hidden = !length;
  byId("place").textContent = index < 0 ? count : `${index + 1} of ${count}`;
}

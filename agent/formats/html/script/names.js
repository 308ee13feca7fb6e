// The column of names that every table of functions has. A click picks one.

import { colourOfFrame } from "./appearance.js";
import { button, element, swatch } from "./dom.js";
import { shade } from "./theme.js";

// A row has a `frame` and perhaps a `tag`, or only a `text`.
export function nameColumn(heading, selection, actions, more = {}) {
  const cell = ({ frame, tag, text }) => {
    if (!frame) return element("td", element("div", element("span", text, "code")));
    const name = button(element("bdi", frame.name), frame.name, () => actions.pick(frame), "code");
    name.dataset.frame = frame.id;
    name.ariaCurrent = frame === selection.picked;
    const key = selection.facts.comparison ? [] : swatch(shade(colourOfFrame(selection, frame)));
    const image = frame.hasNamesake ? element("span", frame.module, "image") : [];
    return element(
      "td",
      element("div", [key, name, image, tag ? element("span", tag, "tag") : []].flat()),
    );
  };
  return {
    heading,
    className: "name",
    isText: true,
    value: ({ frame }) => frame.name,
    cell,
    ...more,
  };
}

// Moves the highlight, so that the table keeps its rows and its focus.
export function markPicked(table, picked) {
  for (const name of table.querySelectorAll("[data-frame]"))
    name.ariaCurrent = name.dataset.frame === picked?.id;
}

// The table of a comparison. It has the lists of the text report, with the same figures.

import { element } from "./dom.js";
import { amount, capitalized, percent, points, signedAmount } from "./figures.js";
import { nameColumn } from "./names.js";
import { numberColumn } from "./table.js";

const ROWS = 12;

// Flags the frames that the zoom has on either side.
function framesInZoom({ model: { calls, frames }, inZoom }) {
  return inZoom && calls.byKey(inZoom, frames.length).total;
}

export function differenceTable(selection, actions) {
  const { event, scale, found, model } = selection;
  const inZoom = framesInZoom(selection);
  const rows = scale.changes
    .filter(([frame]) => (!found || found.frames[frame]) && (!inZoom || inZoom[frame]))
    .map(([frame, direction, tag, self, total]) => ({
      frame: model.frames[frame],
      direction,
      tag,
      self,
      total,
    }));
  const hasChanges = rows.some(({ direction }) => direction !== "none");
  const share = (part, side) => (row) => row[part][side] / scale.wholes[side];
  const isAbsolute = scale === selection.facts.comparison.amounts;

  const changeColumn = (heading, part) => {
    const change = (row) => share(part, 1)(row) - share(part, 0)(row);
    const cell = (row) => {
      const [before, after, isSignificant] = row[part];
      const figure = isAbsolute ? signedAmount(after - before, event) : points(change(row));
      const verdict =
        !isSignificant || row.direction === "share only"
          ? "noise"
          : change(row) > 0
            ? "more"
            : "less";
      return element("td", figure + (isSignificant && !event.exact ? "*" : ""), verdict);
    };
    return { heading, key: part, className: "number", value: (row) => Math.abs(change(row)), cell };
  };
  const shareColumns = (part) =>
    (event.exact ? [] : ["before", "after"]).map((heading, side) =>
      numberColumn(heading, share(part, side), percent, { className: "number wide" }),
    );
  const amountColumn = (heading, side) =>
    numberColumn(
      heading,
      (row) => row.total[side],
      (weight) => amount(weight, event),
      { key: heading.toLowerCase() },
    );

  return {
    caption: inZoom
      ? `The ${event.words.row}s of the zoom, with their figures for the whole`
      : "Changes in the whole",
    hint: `Self and Total are changes, and Before and After are totals. ${scale.explanation}`,
    defaultSort: "",
    sections: Object.entries(scale.headings).map(([direction, heading]) => ({
      heading,
      rows: rows.filter((row) => row.direction === direction),
      limit: direction === "none" && hasChanges && !found ? 0 : ROWS,
    })),
    columns: [
      changeColumn("Self", "self"),
      ...shareColumns("self"),
      changeColumn("Total", "total"),
      ...shareColumns("total"),
      amountColumn("Before", 0),
      amountColumn("After", 1),
      nameColumn(capitalized(event.words.row), selection, actions, { key: "name" }),
    ],
  };
}

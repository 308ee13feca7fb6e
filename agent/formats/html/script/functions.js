// The table of functions of a profile, within the range, the zoom and the search.

import { element } from "./dom.js";
import { amount, amountInSamples, capitalized, grouped } from "./figures.js";
import { sourceOf } from "./model.js";
import { nameColumn } from "./names.js";
import { numberColumn, shareColumn } from "./table.js";

const ROWS = 100;

function rowsOf({ model: { calls, frames }, covered: { byStack } }) {
  const [weights, counts] = [byStack.weight, byStack.count].map((values) =>
    calls.byKey(values, frames.length),
  );
  const rows = frames
    .filter((frame) => frame && counts.total[frame.index])
    .map((frame) => ({
      frame,
      self: weights.self[frame.index],
      total: weights.total[frame.index],
      count: counts.self[frame.index],
    }));
  return rows.sort((a, b) => b.self - a.self || b.total - a.total);
}

export function functionTable(selection, actions) {
  const { event, covered, found, inZoom, range } = selection;
  const rows = selection.remember("rows", [covered], () => rowsOf(selection));
  const inUnits = (weight) => amount(weight, event);
  const source = ({ frame }) => sourceOf({ ...frame, file: frame.file.split("/").at(-1) });
  const wide = "number wide";
  const scope = [inZoom && "the zoom", range && "the range"].filter(Boolean).join(" and ");
  return {
    caption: `Shares of ${scope || event.measure}: ${amountInSamples(covered, event)}`,
    hint: event.words.parts,
    defaultSort: "self",
    sections: [
      { rows: rows.filter(({ frame }) => !found || found.frames[frame.index]), limit: ROWS },
    ],
    columns: [
      shareColumn("Self", (row) => row.self / covered.weight, { key: "self" }),
      shareColumn("Total", (row) => row.total / covered.weight, { key: "total" }),
      numberColumn(`Self ${event.quantity}`, (row) => row.self, inUnits, {
        className: event.exact ? "number" : wide,
      }),
      numberColumn(`Total ${event.quantity}`, (row) => row.total, inUnits, { className: wide }),
      ...(event.exact
        ? []
        : [numberColumn("Self samples", (row) => row.count, grouped, { className: wide })]),
      nameColumn(capitalized(event.words.row), selection, actions, { key: "name" }),
      {
        heading: "Source",
        key: "source",
        className: "source wide",
        isText: true,
        value: source,
        cell: (row) => element("td", source(row)),
      },
    ],
  };
}

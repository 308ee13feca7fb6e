// The panel about one function: the one that is picked, or else the one that is zoomed into.

import { byId } from "./dom.js";
import { amount, percent } from "./figures.js";
import { sourceOf } from "./model.js";
import { nameColumn } from "./names.js";
import { linesOf, neighboursOf } from "./neighbours.js";
import { fillTable, numberColumn, shareColumn } from "./table.js";
import { isDark } from "./theme.js";

const ROWS = 5;

export function showDetails(selection, actions) {
  const { picked, zoomed, covered, view } = selection;
  const frame = picked ?? zoomed.frame;
  byId("details").hidden = frame.isFolded;
  byId("unpick").hidden = !picked;
  if (!frame.isFolded)
    selection.remember("details", [frame, covered, view.libraries, isDark()], () =>
      fill(frame, selection, actions),
    );
}

function fill(frame, selection, actions) {
  const { model, event, covered, inZoom } = selection;
  const { comparison } = selection.facts;
  const weights = comparison ? selection.sides(covered.byStack) : [covered.byStack.weight];
  const { self, total, callers, callees } = neighboursOf(model, frame, weights);
  const inUnits = (weight) => amount(weight, event);
  const figure = (sums) =>
    comparison
      ? `${inUnits(sums[0])} before and ${inUnits(sums[1])} after`
      : `${percent(sums[0] / covered.weight)}, ${inUnits(sums[0])}`;
  byId("details-name").textContent = frame.name;
  byId("details-source").textContent = sourceOf(frame);
  byId("details-figures").textContent =
    `${inZoom ? "In the zoom: total" : "Total"} ${figure(total)}; self ${figure(self)}`;

  const figures = comparison
    ? ["Before", "After"].map((heading, side) =>
        numberColumn(heading, (row) => row.total[side], inUnits),
      )
    : [
        shareColumn("Of it", (row) => row.total[0] / total[0]),
        numberColumn("Total", (row) => row.total[0], inUnits),
      ];
  const list = (id, heading, rows, extra = []) => {
    byId(id).hidden = !rows.length;
    fillTable(
      byId(id),
      [...figures, nameColumn(heading, selection, actions), ...extra],
      [{ rows, limit: ROWS }],
    );
  };
  list("callers", event.words.above, callers);
  list("callees", event.words.below, callees);
  // Lines move between builds, and a holder has only one.
  const lines = comparison || event.isHeap ? [] : linesOf(model, frame, weights[0]);
  list("lines", event.exact ? "Lines" : "Hottest lines", lines, [
    numberColumn("Self", (row) => row.self, inUnits),
  ]);
  byId("details").scrollTop = 0;
}

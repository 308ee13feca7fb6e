// The facts about the whole report, which no choice on the page changes.

import { byId, element } from "./dom.js";

const WARNINGS = ["Note", "Advice", "Ended", "Trend", "Stalls"];

export function showHeader({ facts, news, counters }) {
  const entry = ([label, text]) =>
    element("div", [
      element("dt", label),
      element("dd", text, WARNINGS.includes(label) ? "warning" : ""),
    ]);
  byId("facts").append(...facts.map(entry));
  byId("news").append(...news.map(entry));
  byId("counters").tBodies[0].append(
    ...counters.map((row) =>
      element(
        "tr",
        row.map((cell) => element("td", cell)),
      ),
    ),
  );
  byId("counters").hidden = !counters.length;
  const summary = byId("summary");
  byId("about").addEventListener(
    "click",
    () => (byId("about").ariaExpanded = summary.classList.toggle("open")),
  );
  const isClipped = ({ scrollHeight, clientHeight }) => scrollHeight > clientHeight + 1;
  const hidesSome = () =>
    [summary, byId("facts")].some(isClipped) || !byId("facts").checkVisibility();
  new ResizeObserver(
    () => (byId("about").hidden = !hidesSome() && !summary.matches(".open")),
  ).observe(summary);
}

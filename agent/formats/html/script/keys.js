// The keyboard. The help in page.html lists the same keys.

import { byId } from "./dom.js";

const MOVES = ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight", "Home", "End"];

function actionFor({ key, target, shiftKey }, actions) {
  if (key === "Escape") return () => actions.escape(target);
  if (target.matches("input"))
    return key === "Enter" && (() => actions.nextPlace(shiftKey ? -1 : 1));
  if (target.matches("select")) return null;
  if (MOVES.includes(key)) return !target.closest("aside, #summary") && (() => actions.move(key));
  if (key === "Enter" || key === " ") return target.matches("body, #graph") && actions.zoomToCursor;
  return {
    "/": () => byId("search").select(),
    "?": actions.help,
    Backspace: actions.zoomOut,
    a: actions.switchScale,
    b: actions.switchSide,
    c: actions.switchColours,
    d: actions.switchTheme,
    f: actions.switchFolding,
    g: () => byId("graph").focus(),
    i: actions.invert,
    n: () => actions.nextPlace(1),
    N: () => actions.nextPlace(-1),
    p: actions.pickCursor,
    s: actions.nextStall,
    t: () => byId("timeline").focus(),
    w: actions.switchStacks,
  }[key];
}

export function listenToKeys(actions) {
  addEventListener("keydown", (event) => {
    if (
      event.defaultPrevented ||
      event.altKey ||
      event.ctrlKey ||
      event.metaKey ||
      byId("help").open
    )
      return;
    const action = actionFor(event, actions);
    if (!action) return;
    event.preventDefault();
    action();
  });
}

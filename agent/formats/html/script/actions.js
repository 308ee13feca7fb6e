// All that a user can do. Most actions only change the address, and the page then follows that.

import { only } from "./columns.js";
import { byId } from "./dom.js";
import { treeOf } from "./selection.js";
import { switchTheme } from "./theme.js";
import { carried, zoomText } from "./zoom.js";

const ROWS_BELOW_PLACE = 6;

export function actionsOf(app) {
  const change = (changes, gesture) => app.address.change(changes, gesture);
  const toggle = (key) => change({ [key]: !app.selection.view[key] });
  const inComparison = (action) => () => app.facts.comparison && action();

  function zoom(box) {
    change({ [app.selection.view.inverted ? "leaves" : "zoom"]: zoomText(box) });
  }

  function goToPlace(index) {
    const { places } = app.selection;
    if (!places.length) return;
    app.showPlace((index + places.length) % places.length);
    app.graph.moveTo(places[app.place], ROWS_BELOW_PLACE);
    byId("graph").focus({ preventScroll: true });
  }

  function nextPlace(step) {
    goToPlace(app.place < 0 && step < 0 ? -1 : app.place + step);
  }

  function pick(frame) {
    const { layout, before } = app.selection.view;
    change({ pick: frame.id, layout: layout === "graph" ? "both" : layout }, "pick");
    // What is gone, or new, is only on the other side.
    if (app.facts.comparison && !app.selection.places.length) change({ before: !before }, "pick");
    app.address.endGesture();
    goToPlace(0);
  }

  function pickHere(box) {
    if (box.frame.isFolded) return;
    pick(box.frame);
    if (app.selection.places.includes(box)) goToPlace(app.selection.places.indexOf(box));
  }

  // Undoes one thing, starting with what the focus is on.
  function escape(target) {
    const { view, inZoom, picked, range } = app.selection;
    const steps = [
      [target === byId("search") && view.search, { search: "" }],
      [target === byId("timeline") && range, { since: "", until: "" }],
      [inZoom, { zoom: "", leaves: "" }],
      [picked, { pick: "" }],
      [view.search, { search: "" }],
      [range, { since: "", until: "" }],
    ];
    change(steps.find(([applies]) => applies)?.[1] ?? {});
    if (target === byId("search")) target.blur();
  }

  // Another tree has other paths, so the zoom moves to the same function there.
  function switchTree(key) {
    const { model, view, down, chosen, contexts, range } = app.selection;
    const next = { ...view, [key]: !view[key] };
    const nextModel = app.modelOf(next);
    const weights =
      nextModel === model
        ? only(chosen.byStack.weight, down.stacks)
        : nextModel.sum(contexts, range).weight;
    change({ ...next, zoom: carried(down, weights, nextModel, treeOf(nextModel, next)) });
  }

  return {
    change,
    zoom,
    pick,
    pickHere,
    nextPlace,
    escape,
    endGesture: () => app.address.endGesture(),
    search: (search) => change({ search, pick: "" }, "search"),
    sort: (sort) => change({ sort }),
    unpick: () => change({ pick: "" }),
    pickCursor: () => pickHere(app.graph.cursor),
    next: () => nextPlace(1),
    previous: () => nextPlace(-1),
    zoomToCursor: () => zoom(app.graph.cursor),
    zoomOut: () => zoom(app.selection.zoomed.parent ?? app.selection.zoomed),
    switchFolding: () => switchTree("unfolded"),
    switchStacks: () => app.facts.stacks.length > 1 && switchTree("await"),
    nextStall: () => app.timeline?.brush.selectNextStall(),
    invert: () => toggle("inverted"),
    switchColours: () => toggle("libraries"),
    switchSide: inComparison(() => toggle("before")),
    switchScale: inComparison(() => toggle("absolute")),
    help: () => byId("help").showModal(),
    move(key) {
      byId("graph").focus({ preventScroll: true });
      app.graph.moveTo(app.graph.neighbour(key));
    },
    switchTheme() {
      switchTheme();
      app.show();
    },
  };
}

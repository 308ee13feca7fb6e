// Puts the parts together. An action changes the address, the address gives a selection, and each
// part shows that.

import { actionsOf } from "./actions.js";
import { Address } from "./address.js";
import { showMatches, showPlace, showScope } from "./captions.js";
import { setUpControls, showControls } from "./controls.js";
import { showDetails } from "./details.js";
import { differenceTable } from "./differences.js";
import { byId } from "./dom.js";
import { functionTable } from "./functions.js";
import { Graph } from "./graph.js";
import { showHeader } from "./header.js";
import { listenToKeys } from "./keys.js";
import { MemoryChart } from "./memory.js";
import { Model } from "./model.js";
import { markPicked } from "./names.js";
import { Numbers } from "./numbers.js";
import { Selection } from "./selection.js";
import { fillTable } from "./table.js";
import { followScreen, isDark } from "./theme.js";
import { Timeline } from "./timeline.js";
import { refreshTooltip } from "./tooltip.js";

class App {
  constructor(facts, numbers) {
    const defaults = {
      event: "",
      thread: "",
      since: "",
      until: "",
      zoom: "",
      leaves: "",
      search: "",
      pick: "",
      sort: "",
      layout: "both",
      inverted: false,
      before: false,
      libraries: facts.events[0].isHeap,
      await: facts.awaited,
      unfolded: facts.unfolded,
      absolute: facts.comparison?.absolute ?? false,
    };
    this.facts = facts;
    this.numbers = numbers;
    this.models = [];
    this.address = new Address(defaults, () => this.show());
    this.actions = actionsOf(this);
    this.graph = new Graph(this.actions);
    this.timeline = facts.timeline && new Timeline(facts.timeline, this.actions);
    this.memory = facts.timeline?.memory.length ? new MemoryChart(facts, this.timeline.axis) : null;
    showHeader(facts);
    setUpControls(facts, this.actions);
    listenToKeys(this.actions);
    followScreen(() => this.show());
    this.show();
    if (this.selection.picked) this.actions.next();
  }

  // The physical stacks, or the await stacks if there are any.
  modelOf(view) {
    const index = view.await ? this.facts.stacks.length - 1 : 0;
    return (this.models[index] ??= new Model(this.facts.stacks[index], this.numbers));
  }

  show() {
    const { actions, selection: previous } = this;
    const { view } = this.address;
    const selection = (this.selection = new Selection(
      this.facts,
      this.modelOf(view),
      view,
      previous,
    ));
    showControls(selection);
    showScope(selection, actions);
    showMatches(selection, actions);
    this.showPlace(selection.places === previous?.places ? this.place : -1);
    this.showTable();
    showDetails(selection, actions);
    this.timeline?.show(selection);
    this.memory?.show(selection);
    this.graph.show(selection);
    refreshTooltip();
  }

  showPlace(index) {
    this.place = index;
    showPlace(this.selection, index);
  }

  showTable() {
    const { selection, actions } = this;
    const { covered, inZoom, found, view } = selection;
    // A comparison's table has both sides, whichever is drawn.
    const samples = this.facts.comparison ? inZoom : covered;
    selection.remember(
      "table",
      [samples, found, view.sort, view.absolute, view.libraries, isDark()],
      () => {
        const build = this.facts.comparison ? differenceTable : functionTable;
        const { caption, hint, columns, sections, defaultSort } = build(selection, actions);
        byId("table-caption").textContent = caption;
        byId("table-hint").textContent = hint;
        fillTable(byId("functions"), columns, sections, view.sort || defaultSort, actions.sort);
      },
    );
    markPicked(byId("functions"), selection.picked);
  }
}

new App(
  JSON.parse(byId("facts-data").textContent),
  await Numbers.decode(byId("numbers-data").textContent),
);
document.body.dataset.ready = "";

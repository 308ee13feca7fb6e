// The buttons, menus and search box. In page.html, `data-set="key=value"` makes a button set a part
// of the view.

import { byId } from "./dom.js";
import { capitalized } from "./figures.js";

function settingOf(control) {
  const [key, text] = control.dataset.set.split("=");
  return [key, { true: true, false: false }[text] ?? text];
}

const all = (selector) => [...document.querySelectorAll(selector)];

export function setUpControls({ threads, events, stacks, comparison }, actions) {
  for (const control of all("[data-set]")) {
    const [key, value] = settingOf(control);
    control.addEventListener("click", () => actions.change({ [key]: value }));
  }
  for (const control of all("[data-action]"))
    control.addEventListener("click", () => actions[control.dataset.action]());
  byId("thread").append(
    ...threads.map(([index, label]) => new Option(label, index < 0 ? "" : index)),
  );
  byId("event").append(...events.map(({ name }, index) => new Option(name, index ? name : "")));
  for (const key of ["thread", "event"])
    byId(key).addEventListener("change", () => actions.change({ [key]: byId(key).value }));
  byId("thread").hidden = threads.length < 3;
  byId("event").hidden = events.length < 2;
  byId("search").addEventListener("input", () => actions.search(byId("search").value));
  byId("search").addEventListener("change", () => actions.endGesture());
  byId("search").placeholder = `Search ${events[0].words.row}s  /`;
  byId("libraries").hidden = Boolean(comparison);
  byId("await").hidden = stacks.length < 2;
  byId("side").hidden = !comparison;
  byId("scale").hidden = !comparison?.shares;
  byId("absolute").textContent = capitalized(events[0].quantity);
  document.body.classList.toggle("comparison", Boolean(comparison));
  document.body.classList.toggle("shallow", events[0].exact);
  comparison?.sources.forEach(
    (source, side) => (byId("side").children[side].title = `Draw the widths of ${source}`),
  );
}

export function showControls({ view, thread, event, facts }) {
  for (const control of all("[data-set]")) {
    const [key, value] = settingOf(control);
    control.ariaPressed = view[key] === value;
  }
  byId("await").ariaPressed = view.await;
  byId("fold").ariaPressed = !view.unfolded;
  byId("libraries").ariaPressed = view.libraries;
  byId("thread").value = thread < 0 ? "" : thread;
  byId("event").selectedIndex = facts.events.indexOf(event);
  if (byId("search").value !== view.search) byId("search").value = view.search;
  document.body.dataset.layout = view.layout;
}

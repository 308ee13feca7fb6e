// The one tooltip. It describes whatever is under the pointer, also when that moves and the pointer
// does not.

import { byId, element } from "./dom.js";

const describers = new Map();
let pointer = null;

// `describe` gets the pointer's place in the target, or null once it has left. It may give lines of
// text.
export function addTooltip(target, describe) {
  describers.set(target, describe);
}

export function refreshTooltip() {
  const under = pointer && document.elementFromPoint(pointer.x, pointer.y);
  let lines = null;
  for (const [target, describe] of describers) {
    const { left, top } = target.getBoundingClientRect();
    lines =
      describe(target === under ? { x: pointer.x - left, y: pointer.y - top } : null) ?? lines;
  }
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines;
  tooltip.replaceChildren(...(lines ?? []).map((line) => element("div", line)));
  if (!lines) return;
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const below = pointer.y + 18;
  tooltip.style.left = `${Math.max(0, Math.min(pointer.x + 12, innerWidth - width - 24))}px`;
  const above = Math.max(0, pointer.y - height - 10);
  tooltip.style.top = `${below + height < innerHeight ? below : above}px`;
}

function pointAt(place) {
  pointer = place;
  refreshTooltip();
}

addEventListener("pointermove", ({ clientX, clientY }) => pointAt({ x: clientX, y: clientY }));
document.documentElement.addEventListener("pointerleave", () => pointAt(null));
addEventListener("keydown", () => pointAt(null), { capture: true });
addEventListener("scroll", refreshTooltip, { capture: true });

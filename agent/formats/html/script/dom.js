// Makes and finds elements. Text only ever enters the page as a text node, so a name cannot become
// markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, content = [], className = "") {
  const made = document.createElement(tag);
  made.append(...[content].flat());
  if (className) made.className = className;
  return made;
}

export function button(content, title, onClick, className = "") {
  return Object.assign(element("button", content, className), {
    type: "button",
    title,
    onclick: onClick,
  });
}

export function swatch(colour) {
  const made = element("i", [], "swatch");
  made.style.background = colour;
  return made;
}

// Clears a canvas, and gives a context that draws in CSS pixels at the screen's resolution.
export function clearedContext(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

// Number formats, and the few other helpers that every part of the page uses.

const byId = (id) => document.getElementById(id);

// Text only ever enters the page as a text node, so a name cannot become markup.
function element(tag, content = [], className = "") {
  const made = document.createElement(tag);
  made.append(...[content].flat());
  if (className) made.className = className;
  return made;
}

const grouped = (number) => Math.round(number).toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const points = (change) => `${change < 0 ? "−" : "+"}${Math.abs(100 * change).toFixed(1)}`;

function percent(fraction) {
  if (fraction > 0 && fraction < 0.0005) return "<0.1%";
  if (fraction >= 0.9995 && fraction < 1) return ">99.9%";
  return `${(100 * (fraction || 0)).toFixed(1)}%`;
}

function inLargestUnit(number, units) {
  for (const [unit, size] of Object.entries(units)) {
    const value = number / size;
    const maximumFractionDigits = value < 10 ? 2 : value < 100 ? 1 : 0;
    if (value >= 1) return `${value.toLocaleString("en-US", { maximumFractionDigits })} ${unit}`;
  }
  return null;
}

const lengthOfTime = (time) => inLargestUnit(time, { s: 1e9, ms: 1e6, µs: 1e3, ns: 1 }) ?? "0 s";
const size = (bytes) => inLargestUnit(bytes, { GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10, B: 1 }) ?? "0 B";
const amount = (weight, event) => ({ time: lengthOfTime, size, count: grouped })[event.quantity](weight);

// A snapshot's rows are not samples, so their number says nothing.
const amountInSamples = (weight, count, event) =>
  amount(weight, event) + (event.exact ? "" : ` in ${counted(count, "sample")}`);

function sourceOf(frame) {
  const line = frame.file && (frame.line ? `${frame.file}:${frame.line}` : frame.file);
  return [line, frame.module].filter(Boolean).join(" in ");
}

const isDark = () => document.documentElement.classList.contains("dark");
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

// `depth` runs from 0, the faintest, to 1.
function shade([, hue, saturation], depth = 0.5) {
  return isDark()
    ? `hsl(${hue} ${saturation * 0.72}% ${24 + 18 * depth}%)`
    : `hsl(${hue} ${saturation}% ${88 - 22 * depth}%)`;
}

// Clears a canvas, and gives a context that draws in CSS pixels at the screen's resolution.
function clearedContext(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function showTooltip(pointer, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  tooltip.replaceChildren(...lines.map((line) => element("div", line)));
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const below = pointer.clientY + 18;
  tooltip.style.left = `${Math.max(0, Math.min(pointer.clientX + 12, innerWidth - width - 24))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : pointer.clientY - height - 10}px`;
}

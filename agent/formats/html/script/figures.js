// Numbers as figures.py prints them.

export const grouped = (number) => Math.round(number).toLocaleString("en-US");
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

export function percent(fraction) {
  if (fraction > 0 && fraction < 0.0005) return "<0.1%";
  if (fraction >= 0.9995 && fraction < 1) return ">99.9%";
  return `${(100 * (fraction || 0)).toFixed(1)}%`;
}

export const points = (change) =>
  `${change <= -0.0005 ? "−" : "+"}${Math.abs(100 * change).toFixed(1)}`;

function inLargestUnit(number, units) {
  const [unit, length] = Object.entries(units).find(([, each]) => number >= each) ?? [];
  const value = number / length;
  return unit && `${value < 100 ? value.toFixed(value < 10 ? 2 : 1) : grouped(value)} ${unit}`;
}

export const lengthOfTime = (time) =>
  inLargestUnit(time, { s: 1e9, ms: 1e6, µs: 1e3 }) ?? (time ? `${grouped(time)} ns` : "0 s");

export const size = (bytes) =>
  inLargestUnit(bytes, { GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10 }) ?? `${grouped(bytes)} B`;

// For a stretch of the clock, which is often round and may be long.
export function stretchOfTime(time) {
  const text = inLargestUnit(time, { days: 86400e9, h: 3600e9, min: 60e9 }) ?? lengthOfTime(time);
  return text.replace(/\.0+ /, " ").replace(/^1 days/, "1 day");
}

export const amount = (weight, event) =>
  ({ time: lengthOfTime, size, count: grouped })[event.quantity](weight);
export const signedAmount = (weight, event) =>
  `${weight < 0 ? "−" : "+"}${amount(Math.abs(weight), event)}`;

// A snapshot's rows are not samples, so their number says nothing.
export const amountInSamples = ({ weight, count }, event) =>
  amount(weight, event) + (event.exact ? "" : ` in ${counted(count, "sample")}`);

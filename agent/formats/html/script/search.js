// What a search or a picked function matches: flags for frames, and flags for stacks.

import { matcher } from "./patterns.js";

export function search(model, text) {
  const { accepts, isInvalid } = matcher(text, model.functions);
  const functions = Uint8Array.from(model.functions, accepts);
  if (functions.includes(1)) {
    const sites = model.sites.nodesWith(
      Uint8Array.from(model.lines, ([index]) => functions[index]),
    );
    const frames = model.flagFrames((frame) => functions[frame.functionIndex] === 1);
    return { frames, stacks: model.sites.stacksThrough(sites), isInvalid };
  }
  // Markers, lines and inlined calls are shown, but --focus does not select them.
  const shown = matcher(
    text,
    model.frames.filter(Boolean).map(({ name }) => name),
  );
  const frames = model.flagFrames(({ name }) => shown.accepts(name));
  const isNoFunction = frames.includes(1);
  const hasOtherCase =
    !isNoFunction && model.functions.some(matcher(`(?i)${text.trim()}`, []).accepts);
  const stacks = model.calls.stacksThrough(model.calls.nodesWith(frames));
  model.graph
    .stacksThrough(model.graph.nodesWith(frames))
    .forEach((flag, stack) => (stacks[stack] |= flag));
  return { frames, stacks, isInvalid: shown.isInvalid, isNoFunction, hasOtherCase };
}

export function pick(model, picked) {
  const frames = model.flagFrames((frame) => frame === picked);
  return { frames, stacks: model.calls.stacksThrough(model.calls.nodesWith(frames)) };
}

// Everything that follows from the view in the address. What did not change since the last one is
// reused, so a part of the page can tell by identity whether it has work to do.

import { inverted, topDown } from "./boxes.js";
import { only, total } from "./columns.js";
import { findPlaces } from "./places.js";
import { pick, search } from "./search.js";
import { fromLeaf, fromRoot } from "./zoom.js";

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

export const treeOf = (model, view) => (view.unfolded ? model.calls : model.graph);

export class Selection {
  #known;

  constructor(facts, model, view, previous) {
    Object.assign(this, { facts, model, view });
    this.#known = previous?.#known ?? new Map();
    this.#chooseSamples();
    this.#zoom();
    this.#match();
  }

  // `compute` runs only if an input differs from the last time.
  remember(name, inputs, compute) {
    const last = this.#known.get(name);
    if (last?.inputs.every((input, index) => input === inputs[index])) return last.value;
    const value = compute();
    this.#known.set(name, { inputs, value });
    return value;
  }

  // The sums by stack, cut down to these stacks, and their totals.
  #narrowed(name, sums, stacks) {
    return this.remember(name, [sums, stacks], () => {
      const byStack = mapValues(sums.byStack, (values) => only(values, stacks));
      return { byStack, ...mapValues(byStack, total) };
    });
  }

  #chooseSamples() {
    const { facts, model, view } = this;
    this.event = facts.events.find(({ name }) => name === view.event) ?? facts.events[0];
    this.thread = facts.threads.find(([index]) => String(index) === view.thread)?.[0] ?? -1;
    const edges = [view.since, view.until].map((time) =>
      facts.timeline?.edges.findIndex((edge) => edge[2] === time),
    );
    this.range = edges[0] >= 0 && edges[1] > edges[0] ? edges : undefined;
    const isWanted = ([thread, event]) =>
      event === this.event.index && (this.thread < 0 || thread === this.thread);
    this.contexts = this.remember("contexts", [this.event, this.thread, view.before], () =>
      Uint8Array.from(
        facts.comparison ? [view.before, !view.before] : facts.contexts.map(isWanted),
      ),
    );
    const sums = this.remember("sums", [model, this.contexts, String(this.range)], () => {
      const byStack = model.sum(this.contexts, this.range);
      if (facts.comparison) byStack.other = model.sum(this.contexts.toReversed()).weight;
      return { byStack };
    });
    this.chosen = this.#narrowed("chosen", sums, null);
  }

  #zoom() {
    const { model, view } = this;
    const tree = (this.tree = treeOf(model, view));
    this.down = this.remember("down", [tree, view.zoom], () => fromRoot(model, tree, view.zoom));
    this.up = this.remember("up", [tree, view.leaves], () => fromLeaf(model, tree, view.leaves));
    const [own, opposite] = view.inverted ? [this.up, this.down] : [this.down, this.up];
    const drawn = this.#narrowed("drawn", this.chosen, opposite.stacks);
    const build = view.inverted ? inverted : topDown;
    this.boxes = this.remember("boxes", [tree, drawn, build], () =>
      build(model.frames, tree, drawn.byStack),
    );
    const follow = () => own.frames.reduce((box, frame) => box.child(frame), this.boxes.root);
    this.zoomed = this.remember("zoomed", [this.boxes, own], follow);
    this.inZoom = this.remember("inZoom", [this.down, this.up], () =>
      only(this.down.stacks, this.up.stacks),
    );
    this.covered = this.#narrowed("covered", this.chosen, this.inZoom);
  }

  #match() {
    const { model, view, tree } = this;
    this.picked = model.framesById.get(view.pick);
    this.found = this.remember("found", [model, view.search], () =>
      view.search.trim() ? search(model, view.search) : null,
    );
    const marked = this.remember("marked", [this.picked ?? this.found], () =>
      this.picked ? pick(model, this.picked) : this.found,
    );
    this.matched = this.found && this.#narrowed("matched", this.covered, this.found.stacks);
    this.marking = this.remember(
      "marking",
      [this.boxes, marked],
      () => marked && this.boxes.marking(model.nodesShowing(tree, marked.frames)),
    );
    this.places = this.remember("places", [this.zoomed, this.marking], () =>
      this.marking ? findPlaces(this.zoomed, this.marking) : [],
    );
    // The stacks that stand out on the timeline, or null for all.
    this.lit = this.remember("lit", [this.inZoom, marked], () =>
      only(this.inZoom, marked?.stacks ?? null),
    );
  }

  // A comparison's weights before and after, from those of the side that is shown and of the other.
  sides({ weight, other }) {
    return this.view.before ? [weight, other] : [other, weight];
  }

  get scale() {
    const { shares, amounts } = this.facts.comparison;
    return this.view.absolute ? amounts : (shares ?? amounts);
  }
}

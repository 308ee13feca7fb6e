// Weight against time, stacked by what was running. Dragging or the arrows select a range.

const LAYERS = ["native", "ocaml", "lwt", "gc", "xen", "unknown", "marker"];
const UNSAMPLED_LAYER = LAYERS.indexOf("unknown");
const IDLE_LAYER = LAYERS.indexOf("marker");
const AXIS = 16;

class Timeline {
  constructor(model, onSelect) {
    this.model = model;
    this.onSelect = onSelect;
    this.canvas = byId("timeline");
    this.count = model.facts.slices;
    this.length = model.facts.sliceLength;
    this.range = undefined;
    this.cursor = this.anchor = 0;
    // Native code takes the colour of whatever called it. Idle time has its own.
    const layerOf = ({ kind }) => (kind === "marker" || kind === "unknown" ? 0 : LAYERS.indexOf(kind));
    this.layerOfNode = model.inherit(Uint8Array.from(model.frames, layerOf));
    this.isIdle = model.inherit(Uint8Array.from(model.frames, ({ name }) => name === "[idle]"));
    this.listen();
    byId("timeline-section").hidden = false;
  }

  listen() {
    const { canvas } = this;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.cursor = this.anchor = this.sliceAt(event);
    });
    canvas.addEventListener("pointermove", (event) => {
      const slice = this.sliceAt(event);
      const whole = amount(this.heights[slice].reduce((a, b) => a + b), this.event);
      const unsampled = this.heights[slice][UNSAMPLED_LAYER];
      const lines = [this.describeRange([slice, slice]), `${whole} of ${this.event.measure}`];
      showTooltip(event, unsampled ? [...lines, `${lengthOfTime(unsampled)} of it unsampled`] : lines);
      if (canvas.hasPointerCapture(event.pointerId)) this.extendTo(slice);
    });
    canvas.addEventListener("pointerup", (event) => {
      const onlyClicked = this.sliceAt(event) === this.anchor;
      this.select(onlyClicked ? undefined : this.range);
    });
    canvas.addEventListener("pointerleave", (event) => showTooltip(event, null));
    canvas.addEventListener("keydown", (event) => this.onKey(event));
    canvas.addEventListener("focus", () => this.draw());
    canvas.addEventListener("blur", () => this.draw());
    byId("clear-range").addEventListener("click", () => this.select(undefined));
  }

  onKey(event) {
    const steps = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -1e9, End: 1e9 };
    if (event.key === "Escape") this.select(undefined);
    if (!(event.key in steps)) return;
    event.preventDefault();
    const slice = this.clamp(this.cursor + steps[event.key]);
    if (event.shiftKey) {
      this.extendTo(slice);
      this.select(this.range);
    } else {
      this.cursor = this.anchor = slice;
      this.draw();
    }
  }

  clamp(slice) {
    return Math.min(Math.max(slice, 0), this.count - 1);
  }

  sliceAt({ offsetX }) {
    return this.clamp(Math.floor((offsetX / this.canvas.clientWidth) * this.count));
  }

  extendTo(slice) {
    this.cursor = slice;
    this.range = [Math.min(slice, this.anchor), Math.max(slice, this.anchor)];
    this.draw();
  }

  select(range) {
    this.range = range;
    this.onSelect();
  }

  seconds(slice) {
    return `${((slice * this.length) / 1e9).toLocaleString("en-US")} s`;
  }

  describeRange([first, last]) {
    return `${this.seconds(first)} to ${this.seconds(last + 1)}`;
  }

  show(wantedContexts, event) {
    const { nodes, slices, contexts, weights } = this.model.sides[0];
    this.event = event;
    this.heights = Array.from({ length: this.count }, () => new Float64Array(LAYERS.length));
    for (let i = 0; i < nodes.length; i++) {
      const layer = this.isIdle[nodes[i]] ? IDLE_LAYER : this.layerOfNode[nodes[i]];
      if (wantedContexts[contexts[i]]) this.heights[slices[i]][layer] += weights[i];
    }
    const withUnsampled = this.addUnsampled(wantedContexts);
    this.peak = Math.max(...this.heights.map((layers) => layers.reduce((a, b) => a + b)));
    byId("timeline-caption").textContent =
      `${event.measure} in each ${lengthOfTime(this.length)}; ` +
      `the tallest bar is ${amount(this.peak, event)}${withUnsampled ? "; grey was not sampled" : ""}`;
    this.draw();
  }

  // Tops the bars up to the CPU time that the host counted, and tells whether that shows.
  // It is not known for a part of the run, such as one vCPU.
  addUnsampled(wantedContexts) {
    const { contexts, unsampled, filtered } = this.model.facts;
    const isPart = contexts.some(([, event], index) => event === this.event.index && !wantedContexts[index]);
    if (filtered || isPart || this.event.quantity !== "time") return false;
    this.heights.forEach((layers, slice) => (layers[UNSAMPLED_LAYER] = unsampled[slice]));
    return unsampled.some((time) => time > this.length / 50);
  }

  draw() {
    const context = clearedContext(this.canvas);
    const width = this.canvas.clientWidth / this.count;
    const floor = this.canvas.clientHeight - AXIS;
    const [first, last] = this.range ?? [0, this.count - 1];
    const colours = LAYERS.map((kind) => shade(this.model.facts.kinds[kind], 0.85));
    this.heights.forEach((layers, slice) => {
      context.globalAlpha = slice < first || slice > last ? 0.25 : 1;
      let y = floor;
      layers.forEach((weight, layer) => {
        const height = (weight / (this.peak || 1)) * (floor - 2);
        context.fillStyle = colours[layer];
        context.fillRect(slice * width, (y -= height), width - (width > 3 ? 1 : 0), height);
      });
    });
    context.globalAlpha = 1;
    this.drawAxis(context, width, floor);
    context.strokeStyle = themed("--accent");
    if (this.range) context.strokeRect(first * width, 0.5, (last + 1 - first) * width - 0.5, floor);
    if (this.canvas.matches(":focus-visible")) {
      context.strokeStyle = themed("--text");
      context.strokeRect(this.cursor * width, 0.5, width, floor);
    }
    byId("range").textContent = this.range ? this.describeRange(this.range) : "Drag to select a range";
    byId("clear-range").hidden = !this.range;
  }

  drawAxis(context, width, floor) {
    const every = [1, 2, 5, 10, 20, 50, 100].find((step) => step * width > 90) ?? 100;
    context.fillStyle = themed("--quiet");
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    for (let slice = 0; (this.count - slice) * width > 40; slice += every) {
      context.fillRect(slice * width, floor, 1, 5);
      context.fillText(this.seconds(slice), slice * width + 4, floor + 13);
    }
  }
}

// Puts the parts together, and keeps them in step with the controls.

class App {
  constructor(model) {
    this.model = model;
    this.facts = model.facts;
    this.comparison = model.facts.comparison;
    this.isInverted = false;
    this.matches = null;
    this.graph = new Graph({
      colourOf: (box) => this.colourOf(box),
      figureOf: (box) => this.figureOf(box),
      isMatch: (frame) => this.matches && Boolean(this.matches[frame.index]),
      describe: (box) => this.describe(box),
    });
    this.timeline = this.comparison || this.facts.snapshot ? null : new Timeline(model, () => this.recount());
    this.memory = this.facts.memory?.length ? new MemoryChart(this.facts) : null;
    this.memory?.draw();
    this.table = new FunctionTable();
    this.showFacts();
    this.fillChoices();
    this.listen();
    this.recount();
    this.showLegend();
  }

  showFacts() {
    for (const [label, text] of this.facts.facts) {
      byId("facts").append(element("dt", label), element("dd", text, label === "Note" ? "note" : ""));
    }
    for (const row of this.facts.counters) {
      byId("counters").tBodies[0].append(element("tr", row.map((cell) => element("td", cell))));
    }
    byId("counters-section").hidden = !this.facts.counters.length;
  }

  showLegend() {
    const kinds = this.model.kinds();
    const colours = this.comparison
      ? Object.values(this.comparison.colours)
      : Object.keys(this.facts.kinds).filter((k) => kinds.has(k)).map((k) => this.facts.kinds[k]);
    byId("legend").replaceChildren(...colours.map((colour) => {
      const swatch = element("i");
      swatch.style.background = shade(colour, 0.6);
      return element("span", [swatch, colour[0]]);
    }));
  }

  fillChoices() {
    const { threads, events } = this.facts;
    const all = threads.some(([, label]) => label.includes("vCPU")) ? "All vCPUs" : "All threads";
    byId("thread").append(new Option(all, -1));
    for (const [index, label] of threads) byId("thread").append(new Option(label, index));
    events.forEach((event, index) => byId("event").append(new Option(event.name, index)));
    byId("thread").hidden = threads.length < 2;
    byId("event").hidden = events.length < 2;
    byId("side").hidden = !this.comparison;
  }

  listen() {
    for (const id of ["thread", "event", "side"]) {
      byId(id).addEventListener("change", () => this.recount());
    }
    byId("top-down").addEventListener("click", () => this.invert(false));
    byId("inverted").addEventListener("click", () => this.invert(true));
    byId("theme").addEventListener("click", () => this.setDark(!isDark()));
    byId("search").addEventListener("input", () => this.search());
    DARK_SCREEN.addEventListener("change", () => this.setDark(DARK_SCREEN.matches));
    addEventListener("resize", () => this.redraw());
    const shortcuts = {
      "/": () => byId("search").select(),
      g: () => byId("graph").focus(),
      t: () => byId("timeline").focus(),
      i: () => this.invert(!this.isInverted),
      d: () => this.setDark(!isDark()),
    };
    addEventListener("keydown", (event) => {
      const typing = event.target.matches("input, select");
      const action = typing ? event.key === "Enter" && shortcuts.g : shortcuts[event.key];
      if (!action || event.target.matches("select")) return;
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      action();
    });
  }

  setDark(dark) {
    document.documentElement.classList.toggle("dark", dark);
    this.showLegend();
    this.redraw();
  }

  redraw() {
    this.graph.zoom(this.graph.zoomed);
    this.timeline?.draw();
    this.memory?.draw();
  }

  recount() {
    const { model } = this;
    this.event = this.facts.events[byId("event").value];
    this.side = Number(byId("side").value);
    if (this.comparison) {
      [this.sums, this.otherSums] = [model.sum(this.side), model.sum(1 - this.side)];
      this.rows = this.comparison.changes.map(([name, self, total]) => ({ frame: { name }, self, total }));
    } else {
      const chosen = Number(byId("thread").value);
      const wanted = Uint8Array.from(this.facts.contexts, ([thread, event]) =>
        event === this.event.index && (chosen < 0 || thread === chosen));
      this.sums = model.sum(0, wanted, this.timeline?.range);
      this.rows = model.byFunction(this.sums);
      this.timeline?.show(wanted, this.event);
    }
    const whole = amountInSamples(this.sums.weight[0], this.sums.count[0], this.event);
    byId("whole").textContent = `Widths are ${this.event.measure}: ${whole}`;
    this.showGraph(true);
    this.search();
  }

  invert(isInverted) {
    this.isInverted = isInverted;
    byId("inverted").ariaPressed = isInverted;
    byId("top-down").ariaPressed = !isInverted;
    this.showGraph(false);
  }

  showGraph(keepZoom) {
    const build = this.isInverted ? inverted : topDown;
    this.graph.show(build(this.model, this.sums, this.otherSums), keepZoom);
  }

  search() {
    const { model, sums } = this;
    const text = byId("search").value;
    // As a regular expression, a marker such as [xen] would match nearly every name.
    const accepts = matcher(text, this.picked === text || /^\[[^\]]+\]$/.test(text));
    this.matches = text ? Uint8Array.from(model.frames, (frame) => accepts(frame.name)) : null;
    byId("matched").textContent = "";
    if (this.matches) {
      const inside = model.inherit(this.matches);
      let [weight, count] = [0, 0];
      for (let node = 1; node < model.size; node++) {
        weight += inside[node] * sums.ownWeight[node];
        count += inside[node] * sums.ownCount[node];
      }
      const found = this.event.exact ? amount(weight, this.event) : counted(count, "sample");
      byId("matched").textContent = `Matched ${percent(weight / sums.weight[0])} of ${this.event.measure}, ${found}`;
    }
    this.graph.draw();
    this.showTable(this.rows.filter((row) => !text || accepts(row.frame.name)));
  }

  showTable(rows) {
    const pick = (name) => {
      this.picked = byId("search").value = name;
      this.search();
      byId("graph").focus();
    };
    const { comparison, event } = this;
    const [noise, parts] = event.exact
      ? ["", "Self is the holder itself; total includes what it holds."]
      : [" * marks a change that exceeds sampling noise.", "Self is in the function itself; total includes what it calls."];
    byId("table-caption").textContent =
      comparison ? `Figures are ${comparison.legend}.${noise}` : `Shares of ${event.measure}. ${parts}`;
    const columns = comparison ? comparisonColumns(event, pick) : profileColumns(this.sums.weight[0], event, pick);
    this.table.show(columns, rows);
  }

  deltaOf({ weight, other }) {
    return this.side ? this.model.delta(weight, other) : this.model.delta(other, weight);
  }

  figureOf(box) {
    if (!this.comparison) return percent(box.weight / this.sums.weight[0]);
    const [before, after] = this.deltaOf(box);
    return `${points(after - before)} points`;
  }

  colourOf(box) {
    if (!this.comparison) return shade(this.facts.kinds[box.frame.kind], 0.3 + 0.45 * box.frame.tint);
    const { colours, strongest } = this.comparison;
    const [before, after, significant] = this.deltaOf(box);
    if (!significant) return shade(colours.noise, 0.1);
    const strength = Math.min(Math.abs(after - before) / strongest, 1);
    return shade(after > before ? colours.more : colours.less, 0.15 + 0.85 * strength);
  }

  describe(box) {
    const { event } = this;
    const shareOf = (weight) => `${percent(weight / this.sums.weight[0])} of ${event.measure}`;
    const lines = [box.frame.name, sourceOf(box.frame)];
    lines.push(`${shareOf(box.weight)}, ${amountInSamples(box.weight, box.count, event)}`);
    if (box.own) lines.push(`In itself: ${shareOf(box.own)}, ${amount(box.own, event)}`);
    if (box.depth > 1) lines.push(`${percent(box.weight / box.parent.weight)} of the frame above`);
    if (this.comparison) {
      const [before, after, significant] = this.deltaOf(box);
      lines.push(`${this.comparison.legend}:`);
      const noise = event.exact ? "" : `, ${significant ? "beyond" : "within"} sampling noise`;
      lines.push(`${percent(before)} before, ${percent(after)} after: ${points(after - before)} points${noise}`);
    }
    return lines;
  }
}

// As text or as a regular expression, so that a name with brackets can be pasted in.
function matcher(text, exactly) {
  if (exactly) return (name) => name === text;
  const contains = (name) => name.toLowerCase().includes(text.toLowerCase());
  try {
    const pattern = new RegExp(text, "i");
    return (name) => contains(name) || pattern.test(name);
  } catch {
    return contains;
  }
}

const DARK_SCREEN = matchMedia("(prefers-color-scheme: dark)");
document.documentElement.classList.toggle("dark", DARK_SCREEN.matches);
const columns = new Columns(await unpack(byId("numbers-data").textContent));
new App(new Model(JSON.parse(byId("facts-data").textContent), columns));
document.body.dataset.ready = "";

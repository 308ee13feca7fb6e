// The flame graph. Its canvas is only as tall as its viewport, and draws the rows scrolled into it.

const ROW = 19;
const MIN_WIDTH = 0.4;

// A name loses its line first and then its modules, since its end says the most.
function shortened(name, room) {
  if (name.length <= room) return name;
  let rest = name.replace(/ \([^()]*:\d+[^()]*\)$/, "");
  const module = /^…?([A-Z]\w*\.|\w+::)(?=\w)/;
  while (rest.length > room && module.test(rest)) rest = rest.replace(module, "…");
  return rest.length > room ? `${rest.slice(0, room - 1)}…` : rest;
}

class Graph {
  // `style` gives: colourOf(box), figureOf(box), describe(box) as lines,
  // and isMatch(frame), which is null with no search.
  constructor(style) {
    this.style = style;
    this.viewport = byId("graph");
    this.canvas = byId("graph-canvas");
    this.root = this.zoomed = this.current = this.hovered = null;
    this.viewport.addEventListener("scroll", () => this.draw());
    this.viewport.addEventListener("keydown", (event) => this.onKey(event));
    this.viewport.addEventListener("focus", () => this.draw());
    this.viewport.addEventListener("blur", () => this.draw());
    this.canvas.addEventListener("mousemove", (event) => this.hover(event, this.boxAt(event)));
    this.canvas.addEventListener("mouseleave", (event) => this.hover(event, null));
    this.canvas.addEventListener("click", (event) => this.zoom(this.boxAt(event) ?? this.zoomed));
    byId("reset").addEventListener("click", () => this.zoom(this.root));
  }

  // Keeps as much of the zoom as the new tree has.
  show(root, keepZoom) {
    let box = root;
    for (const { frame } of keepZoom && this.zoomed ? this.zoomed.path.slice(1) : []) {
      const child = box.children.find((candidate) => candidate.frame === frame);
      if (!child) break;
      box = child;
    }
    this.root = root;
    this.hovered = null;
    if (!keepZoom) this.viewport.scrollTop = 0;
    this.zoom(box);
  }

  zoom(box) {
    this.zoomed = box;
    byId("reset").hidden = box === this.root;
    this.layOut();
    this.moveTo(box);
  }

  // Finds the boxes that are wide enough to see, row by row.
  layOut() {
    this.scale = this.viewport.clientWidth / (this.zoomed.weight || 1);
    this.rows = this.zoomed.path.map((box) => [box]);
    for (;;) {
      const below = [];
      for (const box of this.rows.at(-1)) {
        for (const child of box.children) {
          if (child.weight * this.scale < MIN_WIDTH) break;
          below.push(child);
        }
      }
      if (!below.length) break;
      this.rows.push(below);
    }
    byId("graph-extent").style.height = `${Math.max(this.rows.length, 6) * ROW}px`;
    this.canvas.style.height = "0";
    this.canvas.style.height = `${this.viewport.clientHeight}px`;
    this.scale = this.viewport.clientWidth / (this.zoomed.weight || 1);
  }

  extentOf(box) {
    if (box.depth <= this.zoomed.depth) return [0, this.viewport.clientWidth];
    return [(box.start - this.zoomed.start) * this.scale, box.weight * this.scale];
  }

  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.viewport.scrollTop) / ROW)] ?? [];
    return row.find((box) => {
      const [x, width] = this.extentOf(box);
      return offsetX >= x && offsetX < x + Math.max(width, 1);
    });
  }

  hover(event, box) {
    showTooltip(event, box && this.style.describe(box));
    if (box?.frame === this.hovered) return;
    this.hovered = box?.frame;
    this.draw();
  }

  moveTo(box) {
    this.current = box;
    const { scrollTop, clientHeight } = this.viewport;
    const top = box.depth * ROW;
    this.viewport.scrollTop = Math.min(top, Math.max(scrollTop, top + ROW - clientHeight));
    const [name, , ...figures] = this.style.describe(box);
    byId("detail").textContent = `${name}: ${figures[0]}`;
    this.draw();
  }

  onKey(event) {
    const box = this.current;
    const row = this.rows[box.depth];
    const below = (from) => this.rows[from.depth + 1]?.find((child) => child.parent === from);
    const deepest = () => {
      let last = box;
      for (let next = below(last); next; next = below(last)) last = next;
      return last;
    };
    const moves = {
      ArrowUp: () => box.parent,
      ArrowDown: () => below(box),
      ArrowLeft: () => row[row.indexOf(box) - 1],
      ArrowRight: () => row[row.indexOf(box) + 1],
      Home: () => this.root,
      End: deepest,
    };
    const zooms = { Enter: box, " ": box, Escape: this.root, Backspace: this.zoomed.parent };
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in moves) this.moveTo(moves[event.key]() ?? box);
    else if (event.key in zooms) this.zoom(zooms[event.key] ?? this.root);
    else return;
    event.preventDefault();
  }

  draw() {
    const context = clearedContext(this.canvas);
    const { scrollTop, clientHeight } = this.viewport;
    context.translate(0, -scrollTop);
    context.font = `11.5px ${themed("--mono")}`;
    context.textBaseline = "middle";
    const font = { colour: themed("--text"), characterWidth: context.measureText("m").width };
    const first = Math.floor(scrollTop / ROW);
    for (const row of this.rows.slice(first, first + clientHeight / ROW + 2)) {
      for (const box of row) this.drawBox(context, box, font);
    }
    if (!this.root.count) {
      context.fillStyle = themed("--quiet");
      context.fillText("There are no busy samples here.", 5, 2 * ROW);
    }
    if (this.viewport.matches(":focus-visible")) {
      const [x, width] = this.extentOf(this.current);
      context.globalAlpha = 1;
      context.lineWidth = 2;
      context.strokeStyle = font.colour;
      context.strokeRect(x + 1, this.current.depth * ROW + 1, Math.max(width - 3, 1), ROW - 3);
    }
  }

  drawBox(context, box, font) {
    const [x, width] = this.extentOf(box);
    const y = box.depth * ROW;
    const match = this.style.isMatch(box.frame);
    const inner = width > 3 ? width - 1 : width;
    context.globalAlpha = match === false || box.depth < this.zoomed.depth ? 0.45 : 1;
    context.fillStyle = match ? shade(["", 322, 90], 0.8) : this.style.colourOf(box);
    context.beginPath();
    context.roundRect(x, y, inner, ROW - 1, width > 6 ? 2.5 : 0);
    context.fill();
    if (box.frame === this.hovered) {
      context.strokeStyle = font.colour;
      context.strokeRect(x + 0.5, y + 0.5, Math.max(inner - 1, 0.1), ROW - 2);
    }
    const room = Math.floor((width - 8) / font.characterWidth);
    if (room < 3) return;
    const { name } = box.frame;
    const share = this.style.figureOf(box);
    context.fillStyle = font.colour;
    context.globalAlpha = Math.min(context.globalAlpha + 0.2, 1);
    context.fillText(shortened(name, room), x + 4, y + ROW / 2);
    if (name.length + share.length + 2 > room) return;
    context.globalAlpha *= 0.68;
    context.fillText(share, x + width - 5 - share.length * font.characterWidth, y + ROW / 2);
  }
}

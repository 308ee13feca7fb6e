// The sizes of the heaps against time, under the timeline and on the same axis.

const MEMORY_KINDS = { "OCaml heap": "ocaml", "C heap": "native", "resident size": "unknown" };

class MemoryChart {
  constructor({ memory, slices, sliceLength, kinds }) {
    this.lines = memory;
    this.kinds = kinds;
    this.duration = slices * sliceLength;
    this.canvas = byId("memory");
    this.peak = Math.max(...this.lines.flatMap(({ points }) => points.map(([, bytes]) => bytes)));
    byId("memory-caption").textContent = `from 0 to ${size(this.peak)}`;
    byId("memory-section").hidden = false;
    this.canvas.addEventListener("pointermove", (event) => showTooltip(event, this.describe(event)));
    this.canvas.addEventListener("pointerleave", (event) => showTooltip(event, null));
  }

  describe({ offsetX }) {
    const time = (offsetX / this.canvas.clientWidth) * this.duration;
    const distance = ([at]) => Math.abs(at - time);
    const rows = this.lines
      .filter(({ points }) => points[0][0] <= time + this.duration / 20 && time <= points.at(-1)[0] + this.duration / 20)
      .map(({ whose, figure, points }) => {
        const [, bytes] = points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
        return `${whose}${figure} ${size(bytes)}`;
      });
    return [lengthOfTime(time), ...rows];
  }

  colour(figure) {
    const [, hue, saturation] = this.kinds[MEMORY_KINDS[figure]];
    return `hsl(${hue} ${saturation}% ${isDark() ? 62 : 42}%)`;
  }

  draw() {
    const context = clearedContext(this.canvas);
    const { clientWidth: width, clientHeight: height } = this.canvas;
    context.fillStyle = themed("--line");
    context.fillRect(0, height - 1, width, 1);
    context.lineWidth = 2;
    context.lineJoin = "round";
    for (const { figure, points } of this.lines) {
      context.strokeStyle = this.colour(figure);
      context.beginPath();
      for (const [time, bytes] of points) {
        context.lineTo((time / this.duration) * width, height - 1 - (bytes / (this.peak || 1)) * (height - 4));
      }
      context.stroke();
    }
    const keys = [...new Set(this.lines.map(({ figure }) => figure))].map((figure) => {
      const key = element("span", `━ ${figure}`, "caption");
      key.style.color = this.colour(figure);
      return key;
    });
    byId("memory-legend").replaceChildren(...keys);
  }
}

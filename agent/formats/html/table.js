// The sortable table of functions. A column has a heading, a value to sort by and a cell.

const ROWS_AT_ONCE = 40;

class FunctionTable {
  constructor() {
    this.sortedBy = 0;
    this.descending = true;
    this.limit = ROWS_AT_ONCE;
    byId("more").addEventListener("click", () => {
      this.limit *= 5;
      this.drawRows();
    });
  }

  show(columns, rows) {
    this.columns = columns;
    this.rows = rows;
    this.headings = columns.map((column, index) => {
      const button = element("button", column.heading);
      button.addEventListener("click", () => {
        this.descending = index === this.sortedBy ? !this.descending : !column.isText;
        this.sortedBy = index;
        this.drawRows();
      });
      return element("th", button, column.isText ? "" : "number");
    });
    byId("functions").tHead.replaceChildren(element("tr", this.headings));
    this.drawRows();
  }

  drawRows() {
    const order = this.descending ? "descending" : "ascending";
    this.headings.forEach((th, index) => (th.ariaSort = index === this.sortedBy ? order : null));
    const { value } = this.columns[this.sortedBy];
    const sign = this.descending ? -1 : 1;
    const keyed = this.rows.map((row) => [value(row), row]);
    keyed.sort(([a], [b]) => sign * ((a > b) - (a < b)));
    const body = byId("functions").tBodies[0];
    body.replaceChildren();
    for (const [, row] of keyed.slice(0, this.limit)) {
      body.append(element("tr", this.columns.map((column) => column.cell(row))));
    }
    byId("more").hidden = keyed.length <= this.limit;
    byId("more").textContent = `Show more of the ${counted(keyed.length, "function")}`;
  }
}

function numberColumn(heading, value, format) {
  return { heading, value, cell: (row) => element("td", format(value(row)), "number") };
}

function shareColumn(heading, value) {
  const cell = (row) => {
    const made = element("td", percent(value(row)), "number meter");
    made.style.setProperty("--fill", `${100 * value(row)}%`);
    return made;
  };
  return { heading, value, cell };
}

function nameColumn(onPick, event) {
  const cell = ({ frame }) => {
    const button = element("button", frame.name);
    button.title = "Find it in the graph";
    button.addEventListener("click", () => onPick(frame.name));
    return element("td", button);
  };
  return { heading: event.exact ? "Holder" : "Function", isText: true, value: ({ frame }) => frame.name, cell };
}

function profileColumns(whole, event, onPick) {
  const amountColumn = (label, value) =>
    numberColumn(`${label} ${event.quantity}`, value, (weight) => amount(weight, event));
  const source = ({ frame }) => sourceOf({ ...frame, file: frame.file.split("/").at(-1) });
  return [
    shareColumn("Self", (row) => row.self / whole),
    shareColumn("Total", (row) => row.total / whole),
    amountColumn("Self", (row) => row.self),
    event.exact ? amountColumn("Total", (row) => row.total) : numberColumn("Self samples", (row) => row.selfCount, grouped),
    nameColumn(onPick, event),
    { heading: "Source", isText: true, value: source, cell: (row) => element("td", source(row), "source") },
  ];
}

function comparisonColumns(event, onPick) {
  const group = (label, key) => {
    const change = (row) => row[key][1] - row[key][0];
    const cell = (row) => {
      const verdict = !row[key][2] ? "noise" : change(row) > 0 ? "more" : "less";
      return element("td", points(change(row)) + (row[key][2] && !event.exact ? " *" : ""), `number ${verdict}`);
    };
    return [
      { heading: `${label} change`, value: (row) => Math.abs(change(row)), cell },
      numberColumn("before", (row) => row[key][0], percent),
      numberColumn("after", (row) => row[key][1], percent),
    ];
  };
  return [...group("Self", "self"), ...group("Total", "total"), nameColumn(onPick, event)];
}

// A table in sections, each of which shows more rows on request.
//
// A column has a `heading`, a `className` and `cell(row)`. With `key` and `value(row)`, it can be
// sorted by. A section has `rows`, a `limit`, and perhaps a `heading`.

import { button, element } from "./dom.js";
import { grouped, percent } from "./figures.js";

const MORE_ROWS = 200;

// `sort` is a column's key, after a minus sign for the reverse of its usual order.
export function fillTable(table, columns, sections, sort = "", onSort = null) {
  const sortedBy = columns.find(({ key }) => key && key === sort.replace("-", ""));
  const isDescending = sortedBy?.isText ? sort[0] === "-" : sort[0] !== "-";
  const hadFocus = [...table.querySelectorAll("thead button")].indexOf(document.activeElement);
  const headings = columns.map((column) => {
    const onClick = () => onSort(sort === column.key ? `-${sort}` : column.key);
    const made = element(
      "th",
      column.key ? button(column.heading, "Sort", onClick) : column.heading,
      column.className,
    );
    if (column === sortedBy) made.ariaSort = isDescending ? "descending" : "ascending";
    return made;
  });
  const compare = (a, b) => (isDescending ? -1 : 1) * ((a > b) - (a < b));
  const sorted = (rows) =>
    sortedBy ? rows.toSorted((a, b) => compare(sortedBy.value(a), sortedBy.value(b))) : rows;
  const bodies = sections
    .filter(({ rows }) => rows.length)
    .map((section) => body(columns, { ...section, rows: sorted(section.rows) }));
  table.replaceChildren(element("thead", element("tr", headings)), ...bodies);
  table.querySelectorAll("thead button")[hadFocus]?.focus();
}

function body(columns, section) {
  const { heading, rows, limit } = section;
  const across = (tag, content) =>
    element("tr", Object.assign(element(tag, content), { colSpan: columns.length }), "across");
  const made = element(
    "tbody",
    heading ? across("th", `${heading} (${grouped(rows.length)})`) : [],
  );
  for (const row of rows.slice(0, limit)) {
    made.append(
      element(
        "tr",
        columns.map((column) => {
          const cell = column.cell(row);
          cell.className += ` ${column.className}`;
          return cell;
        }),
      ),
    );
  }
  const showMore = () =>
    made.replaceWith(body(columns, { ...section, limit: 2 * limit + MORE_ROWS }));
  if (rows.length > limit)
    made.append(
      across(
        "td",
        button(`${grouped(rows.length - limit)} more`, "Show more rows", showMore, "link"),
      ),
    );
  return made;
}

export function numberColumn(heading, value, format, more = {}) {
  return {
    heading,
    value,
    className: "number",
    cell: (row) => element("td", format(value(row))),
    ...more,
  };
}

export function shareColumn(heading, value, more = {}) {
  const cell = (row) => {
    const made = element("td", percent(value(row)), "meter");
    made.style.setProperty("--fill", `${100 * (value(row) || 0)}%`);
    return made;
  };
  return { ...numberColumn(heading, value, percent, more), cell };
}

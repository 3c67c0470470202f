// Tables that sort by any column and export to CSV.
import { naturally } from "dashboard/collections.js";
import { caseLink } from "dashboard/controls.js";
import { originColumns, saveCsv, sheetOf } from "dashboard/csv.js";
import { el, fill } from "dashboard/dom.js";
import { MISSING, quantity } from "dashboard/format.js";

/**
 * A table whose rows sum up several cases gives a `sheet` that has one for each.
 * @template Row @param {string} name @param {Column<Row>[]} columns @param {Row[]} rows
 * @param {{limit?: number, sortBy?: string, sheet?: () => Sheet}} options
 */
export function dataTable(name, columns, rows, { limit = 15, sortBy, sheet } = {}) {
  const drawn = columns.filter((column) => column.only !== "csv");
  const [body, footer] = [el("tbody"), el("footer")];
  let descending = true;

  const headings = drawn.map(({ title, kind }) => {
    const onclick = () => {
      descending = sortBy === title ? !descending : kind === "number";
      sortBy = title;
      draw();
    };
    return el(`th.${kind ?? ""}`, { scope: "col" }, el("button", { onclick }, title));
  });

  function showAll() {
    limit = Infinity;
    draw();
    scroller.focus({ preventScroll: true });
  }

  function draw() {
    headings.forEach((heading, index) => {
      const order = descending ? "descending" : "ascending";
      heading.setAttribute("aria-sort", drawn[index].title === sortBy ? order : "none");
    });
    const column = drawn.find(({ title }) => title === sortBy);
    const sorted = column ? sortRows(rows, column, descending) : rows;
    const save = () => saveCsv(name, sheet?.() ?? sheetOf(columns, sorted));
    fill(body, sorted.slice(0, limit).map((row) => el("tr", drawn.map((c) => cell(c, row)))));
    fill(
      footer,
      rows.length > limit && el("button.button", { onclick: showAll }, `Show all ${rows.length}`),
      el("button.button", { onclick: save }, "Export CSV"),
    );
  }

  const table = el("table", el("thead", el("tr", headings)), body);
  const scroller = el("div.scroll", { tabindex: -1 }, table);
  draw();
  return el("div.table", { "data-table": name }, scroller, footer);
}

/** @template Row @param {Column<Row>} column @param {Row} row */
function cell(column, row) {
  const content = column.show ? column.show(row) : String(column.value(row) ?? "");
  return el(`td.${column.kind ?? ""}`, { "data-label": column.title }, content || MISSING);
}

/**
 * Rows with no value come last in either direction.
 * @template Row @param {Row[]} rows @param {Column<Row>} column @param {boolean} descending
 */
function sortRows(rows, { value }, descending) {
  return rows.toSorted((one, other) => {
    const [a, b] = [value(one), value(other)];
    const [lacksA, lacksB] = [a, b].map((each) => Number(each == null || Number.isNaN(each)));
    if (lacksA || lacksB) return lacksA - lacksB;
    const order = typeof a === "number" ? a - Number(b) : naturally(String(a), String(b));
    return descending ? -order : order;
  });
}

/**
 * @template Row @param {string} title @param {(row: Row) => number} value
 * @param {(value: number) => Content} format @returns {Column<Row>}
 */
export function numberColumn(title, value, format) {
  return { title, value, kind: "number", show: (r) => !Number.isNaN(value(r)) && format(value(r)) };
}

/** @template Row @param {string} title @param {string} unit @param {(row: Row) => number} value */
export function quantityColumn(title, unit, value) {
  return { ...numberColumn(title, value, (figure) => quantity(figure, unit)), unit };
}

/** @param {Metric} metric @returns {Column<Point>} */
export function metricColumn({ label, unit, name }) {
  return quantityColumn(label, unit, (point) => point.figures[name]);
}

/** @template Row @param {(row: Row) => {track: Track} | Point} of @param {Metric} [metric] @returns {Column<Row>} */
export function caseColumn(of, metric) {
  return {
    title: "Case",
    kind: "wide",
    value: (r) => of(r).track.id,
    show: (r) => caseLink(of(r), metric),
  };
}

/** The columns that say which result a row is. @param {Metric} [metric] @returns {Column<Point>[]} */
export function pointColumns(metric) {
  /** @param {Point} point */
  const itself = (point) => point;
  return [...originColumns(itself), caseColumn(itself, metric)];
}

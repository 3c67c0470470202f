// What tables and charts export. A row is one case, and names its machine and its commit.
import { download } from "dashboard/dom.js";
import { metricFor } from "dashboard/metrics.js";

/** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @returns {Sheet} */
export function sheetOf(columns, rows) {
  const kept = columns.filter((column) => column.only !== "page");
  return [
    kept.map(({ title, unit }) => (unit ? `${title} (${unit})` : title)),
    ...rows.map((row) => kept.map((column) => column.value(row))),
  ];
}

/** @template Row @param {string} title @param {Column<Row>["value"]} value @returns {Column<Row>} */
export const exported = (title, value) => ({ title, value, only: "csv" });

/** @template Row @param {(row: Row) => {track: Track, commit: Commit}} of @returns {Column<Row>[]} */
export function originColumns(of) {
  return [
    exported("Machine", (row) => of(row).track.machine.name),
    exported("Commit", (row) => of(row).commit.hash),
    exported("Sweep", (row) => of(row).track.sweep),
  ];
}

/** @template {Point} P @param {P[]} points @param {Metric[]} metrics @param {Column<P>[]} more */
export function pointSheet(points, metrics, more = []) {
  /** @type {Column<P>[]} */
  const columns = [
    ...originColumns((/** @type {P} */ point) => point),
    exported("Case", (point) => point.track.id),
    exported("Implementation", (point) => point.case?.impl),
    exported("N", (point) => point.case?.kv_len),
    ...metrics.map((metric) => {
      const { label, unit } = metricFor(metric, points[0].track);
      return { title: label, unit, value: (/** @type {P} */ point) => point.figures[metric.name] };
    }),
    ...more,
    exported("Bytes from", (point) => point.bytes_source),
    exported("Concessions", (point) => point.concessions.join(", ")),
    exported("Status", (point) => point.status),
  ];
  return sheetOf(columns, points);
}

/** @param {Sheet[number][number]} value */
function field(value) {
  if (typeof value !== "string") return Number.isNaN(value) ? "" : String(value ?? "");
  // A spreadsheet would run text that begins like a formula; after an apostrophe it is text.
  const text = /^(\s*[=+\-@]|[\t\r\n])/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

/** @param {string} name @param {Sheet} sheet */
export function saveCsv(name, sheet) {
  const lines = sheet.map((line) => `${line.map(field).join(",")}\r\n`);
  // Without the byte-order mark, Excel misreads UTF-8.
  download(`${name}.csv`, new Blob(["\ufeff", ...lines], { type: "text/csv" }));
}

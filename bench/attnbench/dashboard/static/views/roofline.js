// How far each case is from the limits that were measured on its device.
import { chart } from "dashboard/chart.js";
import { groupBy, maxBy, sortedBy, unique } from "dashboard/collections.js";
import { pointSheet } from "dashboard/csv.js";
import { card, el, emptyView, tile } from "dashboard/dom.js";
import { dotted, quantity, share, threeDigits } from "dashboard/format.js";
import { BANDWIDTH, ceilingOf, describePoint, FLOPS, isTimed } from "dashboard/metrics.js";
import { fewVariants, implName } from "dashboard/palette.js";
import { dataTable, metricColumn, numberColumn, pointColumns } from "dashboard/table.js";
import { logAxis, scatter } from "dashboard/traces.js";

const KEY = "Filled markers have bytes from hardware counters; hollow ones from a model or the " +
  "minimum. The roof is what torch's copy and matmul reached, so a kernel can pass it.";

/** @param {Point} point */
const intensity = (point) => point.flops / point.bytes;

/** How much it reached of what its intensity allows, and which ceiling sets that. @param {Point} point */
function limit(point) {
  const compute = ceilingOf(FLOPS, point);
  const memory = ceilingOf(BANDWIDTH, point) * intensity(point);
  const reached = point.figures.flops / Math.min(compute, memory);
  return { reached, by: reached ? (memory < compute ? "memory" : "compute") : null };
}

/** @type {Column<Point>[]} */
const LIMIT_COLUMNS = [
  numberColumn("Of the roof", (point) => limit(point).reached, (part) => el("b", share(part))),
  { title: "Roof", value: (point) => limit(point).by },
  numberColumn("FLOPs a byte", intensity, threeDigits),
];

/** @param {Scene} scene */
function render({ points }) {
  const timed = points.filter((point) => isTimed(point) && point.flops && point.bytes);
  if (!timed.length) {
    return emptyView("Nothing to place", "This view needs timed cases whose FLOPs are known.");
  }
  // Each dtype has a roof of its own.
  const kinds = groupBy(timed, ({ case: c }) => [c.device, c.dtype]);
  return [el("p.muted", KEY), sortedBy(kinds, (each) => -each.length).map(panel)];
}

/** The nearest that each implementation comes to its roof: the top of the table, for each. @param {CasePoint[]} points */
function nearest(points) {
  /** @param {Point} point */
  const reached = (point) => limit(point).reached || 0;
  const peaks = groupBy(points, (point) => point.case.impl).map((own) => maxBy(own, reached));
  const tiles = sortedBy(peaks.filter(reached), (point) => -reached(point)).map((point) => {
    const detail = dotted("of its roof, at best", ...point.concessions);
    return tile(implName(point.case.impl), share(reached(point)), detail);
  });
  return el("div.tiles.small", tiles);
}

/** @param {CasePoint[]} points of one device and dtype */
function panel(points) {
  const latest = maxBy(points, ({ commit }) => commit.index);
  const [copy, peak] = [BANDWIDTH, FLOPS].map((metric) => ceilingOf(metric, latest));
  const title = `${latest.case.dtype} on the ${latest.case.device === "cuda" ? "GPU" : "CPU"}`;
  const subtitle = copy && peak
    ? `Measured ceilings: copy ${quantity(copy, BANDWIDTH.unit)} · matmul ${
      quantity(peak, FLOPS.unit)
    }`
    : "No ceilings were measured for it";
  const plot = () => {
    const spanned = [...points.map(intensity), peak / copy].filter(Boolean);
    const x = unique([Math.min(...spanned) / 2, peak / copy, Math.max(...spanned) * 2]);
    const y = x.map((each) => Math.min(each * copy, peak));
    const roof = { name: "roof", mode: "lines", x, y, line: { color: "var(--text)", width: 1.5 } };
    const marks = fewVariants(points).map((variant) => {
      const trace = scatter(variant, "markers", (p) => [intensity(p), p.figures.flops], about);
      const symbol = variant.points.map((point) =>
        `${variant.symbol}${point.bytes_source === "counters" ? "" : "-open"}`
      );
      return { ...trace, marker: { ...trace.marker, symbol } };
    });
    const layout = {
      xaxis: logAxis("FLOPs a byte of memory traffic", "", x),
      yaxis: logAxis(FLOPS.label, FLOPS.unit, [...y, ...marks.flatMap((each) => each.y)]),
    };
    return { data: copy && peak ? [roof, ...marks] : marks, layout };
  };
  /** @type {Column<Point>[]} */
  const columns = [
    ...pointColumns(FLOPS),
    ...LIMIT_COLUMNS,
    ...[FLOPS, BANDWIDTH].map(metricColumn),
    { title: "Bytes from", value: (point) => point.bytes_source },
  ];
  const sheet = () => pointSheet(points, [FLOPS, BANDWIDTH], LIMIT_COLUMNS);
  return card(
    title,
    subtitle,
    nearest(points),
    chart({ title: `Roofline: ${title}`, subtitle, points, sheet, plot, height: 420 }),
    dataTable("roofline", columns, points, { limit: 5, sortBy: "Of the roof" }),
  );
}

/** @param {CasePoint} point */
function about(point) {
  const { reached, by } = limit(point);
  const roof = by ? `${share(reached)} of the ${by} roof` : "";
  return describePoint(FLOPS, point, [point.track.id, roof, `bytes: ${point.bytes_source}`]);
}

/** @type {View} */
export default { title: "Roofline", atCommit: true, render };

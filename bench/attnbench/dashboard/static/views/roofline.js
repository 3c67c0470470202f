// How far each case is from the limits that were measured on its device.
import { chart } from "dashboard/chart/chart.js";
import { groupBy, maxBy, sortedBy } from "dashboard/collections.js";
import { pointSheet } from "dashboard/csv.js";
import { card, el, emptyView, tile } from "dashboard/dom.js";
import { dotted, quantity, share, threeDigits } from "dashboard/format.js";
import { BANDWIDTH, BYTES_SOURCES, ceilingOf, FLOPS, isTimed, show } from "dashboard/metrics.js";
import { fewVariants, implName } from "dashboard/palette.js";
import { dataTable, metricColumn, numberColumn, pointColumns } from "dashboard/table.js";

const KEY = "Filled markers have bytes from hardware counters; hollow ones from a model or the " +
  "minimum. The roof is what torch's copy and matmul reached, so a kernel can pass it.";
const RIDGES = ["circle", "up", "square", "star"];

/** @param {Point} point */
const intensity = (point) => point.flops / point.bytes;

/** How much it reached of what its intensity allows, and which ceiling sets that. @param {Point} point */
function limit(point) {
  const compute = ceilingOf(FLOPS, point.track);
  const memory = ceilingOf(BANDWIDTH, point.track) * intensity(point);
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
  if (!timed.length) return emptyView("Nothing to place", "This view needs timed attention cases.");
  const byDevice = sortedBy(groupBy(timed, (point) => point.case.device), (each) => -each.length);
  return [fastest(byDevice[0]), byDevice.map(panel)];
}

/** Each implementation's fastest case. @param {CasePoint[]} points */
function fastest(points) {
  const peaks = groupBy(points, (p) => p.case.impl).map((own) =>
    maxBy(own, (p) => p.figures.flops)
  );
  const tiles = sortedBy(peaks, (point) => -point.figures.flops).map((point) => {
    const { reached } = limit(point);
    const detail = reached ? `at best, ${share(reached)} of its roof` : "at best";
    return tile(implName(point.case.impl), show(FLOPS, point), detail);
  });
  return el("div.tiles.small", tiles);
}

/** @param {CasePoint[]} points */
function panel(points) {
  const copy = ceilingOf(BANDWIDTH, points[0].track);
  const peaks = groupBy(points, (point) => point.case.dtype)
    .map(([{ track, case: { dtype } }]) => ({ dtype, peak: ceilingOf(FLOPS, track) }))
    .filter(({ peak }) => peak && copy);
  const spanned = [...points.map(intensity), ...peaks.map(({ peak }) => peak / copy)];
  const [left, right] = [Math.min(...spanned) / 2, Math.max(...spanned) * 2];
  /** @type {Series[]} */
  const series = peaks.flatMap(({ dtype, peak }, at) => {
    const look = {
      symbol: RIDGES[at % RIDGES.length],
      name: `${dtype} roof`,
      color: "var(--text)",
      dashed: at > 0,
    };
    const ridge = { x: peak / copy, y: peak };
    return [
      {
        ...look,
        style: "line",
        marks: [{ x: left, y: left * copy }, ridge, { x: right, y: peak }],
      },
      {
        ...look,
        role: "ridge",
        style: "markers",
        marks: [{ ...ridge, size: 6, tip: () => [look.name, quantity(peak, FLOPS.unit)] }],
      },
    ];
  });
  for (const { points: own, ...look } of fewVariants(points)) {
    series.push({ ...look, style: "markers", marks: own.map(markOf) });
  }
  const title = `Roofline of the ${points[0].case.device === "cuda" ? "GPU" : "CPU"}`;
  const products = peaks.map(({ dtype, peak }) => `${dtype} matmul ${quantity(peak, FLOPS.unit)}`);
  const subtitle = copy
    ? `Measured ceilings: ${dotted(`copy ${quantity(copy, BANDWIDTH.unit)}`, ...products)}`
    : "No ceilings were measured on this device";
  /** @type {Column<Point>[]} */
  const columns = [
    ...pointColumns(FLOPS),
    ...LIMIT_COLUMNS,
    ...[FLOPS, BANDWIDTH].map(metricColumn),
    { title: "Bytes from", value: (point) => point.bytes_source },
  ];
  return card(
    title,
    subtitle,
    chart({
      title,
      subtitle,
      points,
      sheet: () => pointSheet(points, [FLOPS, BANDWIDTH], LIMIT_COLUMNS),
      height: 400,
      x: { title: "FLOPs a byte of memory traffic", log: true, range: [left, right] },
      y: { title: FLOPS.label, unit: FLOPS.unit, log: true },
      series,
      zooms: true,
    }),
    el("p.muted.caption", KEY),
    dataTable("roofline", columns, points, { limit: 10, sortBy: "Of the roof" }),
  );
}

/** @param {CasePoint} point @returns {Mark} */
function markOf(point) {
  const { reached, by } = limit(point);
  return {
    x: intensity(point),
    y: point.figures.flops,
    hollow: point.bytes_source !== "counters",
    tip: () => [
      point.track.id,
      dotted(show(FLOPS, point), show(BANDWIDTH, point)),
      by && `${share(reached)} of the ${by} roof`,
      `${quantity(point.bytes, "bytes")} from ${BYTES_SOURCES[point.bytes_source]}`,
    ],
  };
}

/** @type {View} */
export default { title: "Roofline", atCommit: true, render };

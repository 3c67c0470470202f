// What can be plotted or compared. Rates are derived here, and are better when higher.
"use strict";

const BYTES_SOURCES = {
  counters: "hardware counters",
  model: "the algorithm's model",
  minimum: "inputs plus outputs, a minimum",
};

const stored = (column) => (point) => point[column];
const rate =
  (work) =>
  (point, time = point.value) =>
    time ? point[work] / time : null;

const RATES = [
  { name: "bandwidth", label: "Bandwidth", unit: "bytes/s", column: "value", of: rate("bytes") },
  { name: "flops", label: "TFLOP/s", unit: "FLOP/s", column: "value", of: rate("flops") },
].map((metric) => ({ ...metric, isRate: true, followed: true }));

// `column` names the stored figure whose change points and noise apply.
const METRICS = [];

/** The harness describes its metrics. Those that the history follows come before the rates. */
function addMetrics(described) {
  const own = described.map((metric) => ({ ...metric, isRate: false, of: stored(metric.column) }));
  METRICS.push(...own.filter((m) => m.followed), ...RATES, ...own.filter((m) => !m.followed));
}

const metricOfColumn = (column) => METRICS.find((metric) => metric.column === column);
const metricNamed = (name) => METRICS.find((metric) => metric.name === name) ?? METRICS[0];

/** A plain asv benchmark has one figure, in a unit of its own. */
function chosenMetric(tracks) {
  return metricNamed(tracks.some((track) => track.case) ? setting("metric") : null);
}

const unitOf = (metric, track) => (track.case ? metric.unit : track.unit);
const show = (metric, point) => quantity(metric.of(point), unitOf(metric, point.track));

function betterOf(metric, track) {
  if (!track.case) return track.better;
  return metric.isRate ? "higher" : "lower";
}

/** The middle half of a point's samples, lowest first, or null. */
function band(metric, point) {
  if (metric.column !== "value" || point.low == null || point.high == null) return null;
  if (!metric.isRate) return [point.low, point.high];
  return [metric.of(point, point.high), metric.of(point, point.low)];
}

const STATUS_WORDS = { oom: "out of memory", wrong: "wrong result", timeout: "timed out" };
const statusOf = (point) => STATUS_WORDS[point.status] ?? point.status;
const isFault = (point) => ["wrong", "error", "timeout"].includes(point.status);

/** Why a point has no time. */
function absence(point) {
  if (point.status !== "ok") return statusOf(point);
  return point.timer === "interpreter" ? "not timed" : MISSING;
}

/** The ceiling that the machine reached, for a metric that has one. */
function ceilingOf(metric, track) {
  const ceilings = track.case && track.machine.ceilings[track.case.device];
  if (metric.name === "bandwidth") return ceilings?.bytes_per_second;
  return metric.name === "flops" ? ceilings?.flops_per_second[track.case.dtype] : undefined;
}

/** Hover lines that qualify a figure. */
function caveats(metric, point) {
  const ceiling = ceilingOf(metric, point.track);
  return [
    ceiling && `${share(metric.of(point) / ceiling)} of the measured ceiling`,
    metric.name === "bandwidth" && `bytes from ${BYTES_SOURCES[point.bytes_source]}`,
    point.backend && `ran as ${point.backend}`,
    ...point.concessions,
    point.timer === "events" && "timed with CUDA events, the fallback",
    point.disturbances.length > 0 && `disturbed: ${point.disturbances.join(", ")}`,
  ];
}

// What can be plotted or compared, and what qualifies a figure.
import { site } from "dashboard/data.js";
import { quantity, share } from "dashboard/format.js";
import { setting } from "dashboard/state.js";
import { tip } from "dashboard/traces.js";

export const BYTES_SOURCES = {
  counters: "hardware counters",
  model: "the algorithm's model",
  minimum: "inputs plus outputs, a minimum",
};

/** @param {string | null} name */
export const metricNamed = (name) => site.metrics.find((m) => m.name === name) ?? site.metrics[0];

export const [TIME, FLOPS, BANDWIDTH] = ["time", "flops", "bandwidth"].map(metricNamed);

/** @param {Track[]} tracks */
export function chosenMetric(tracks) {
  return tracks.some((track) => track.case) ? metricNamed(setting("metric")) : TIME;
}

/** A plain asv benchmark has one figure, in a unit of its own. @param {Metric} metric @param {Track} track */
export function metricFor(metric, track) {
  const { unit, words, better } = track;
  return track.case ? metric : { ...metric, label: "Result", unit, words, better };
}

/** @param {Metric} metric @param {Point} point */
export function show(metric, point) {
  return quantity(point.figures[metric.name], metricFor(metric, point.track).unit);
}

/** @param {Point} point */
export const isTimed = (point) => point.figures.time > 0;

/**
 * The middle half of a point's samples, lowest first.
 * @param {Metric} metric @param {Point} point @returns {[number, number] | null}
 */
export function band(metric, { figures }) {
  const { time, low, high, [metric.name]: figure } = figures;
  if (metric.column !== "value" || Number.isNaN(low + high + figure)) return null;
  return metric.name === "time" ? [low, high] : [figure * time / high, figure * time / low];
}

/** @param {Metric} metric @param {Track} track */
export const noiseOf = (metric, track) => track.noise[metric.column] ?? track.noise.value;

/** Why a point has no figure. @param {Point} point */
export function absence(point) {
  if (point.status !== "ok") return point.status;
  return point.timer === "interpreter" ? "not timed" : "not measured";
}

/** The ceiling that the machine reached in that run, or NaN. @param {Metric} metric @param {Point} point */
export function ceilingOf(metric, { commit, case: shape }) {
  const ceilings = shape && commit.ceilings[shape.device];
  if (!ceilings) return NaN;
  if (metric === BANDWIDTH) return ceilings.bytes_per_second;
  return (metric === FLOPS && ceilings.flops_per_second[shape.dtype]) || NaN;
}

/** What a pointer brings up. @param {Metric} metric @param {Point} point @param {string[]} about */
export function describePoint(metric, point, about = [point.track.id]) {
  const name = point.case?.impl ?? "Result";
  const figure = point.figures[metric.name];
  if (Number.isNaN(figure)) return tip(`${name}: ${absence(point)}`, ...about, point.reason);
  const spread = band(metric, point)?.map((x) => quantity(x, metricFor(metric, point.track).unit));
  const ceiling = ceilingOf(metric, point);
  return tip(
    `${name}: ${show(metric, point)}`,
    ...about,
    spread && `middle half ${spread.join(" to ")}`,
    ceiling > 0 && `${share(figure / ceiling)} of the measured ceiling`,
    metric === BANDWIDTH && `bytes from ${BYTES_SOURCES[point.bytes_source]}`,
    point.backend && `ran as ${point.backend}`,
    point.dense_mask && "given a dense mask",
    ...point.concessions,
    point.timer === "events" && "timed with CUDA events, the fallback",
    point.disturbances.length > 0 && `disturbed: ${point.disturbances.join(", ")}`,
  );
}

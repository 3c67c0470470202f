// Any two of a thousand commits cannot be judged in advance. So verdict/unpaired.py gives each
// result its ranges, with all that is known of its noise in them, and this looks whether they meet.
import { site } from "dashboard/data.js";

/** @param {Point} point @param {Metric} metric @param {number} more a share to add to its margins */
function rangesOf(point, metric, more) {
  const value = point.figures[metric.name];
  const [near, under, over] = point.margins(metric.column)
    .map((share) => (share + more) * (Math.abs(value) || 1));
  return { value, near, least: value - under, most: value + over };
}

/**
 * How much slower the machine was. Paces are one machine's, and do not excuse what an upgrade did.
 * @param {Point} base @param {Point} head @param {Metric} metric
 */
export function paceBetween(base, head, metric) {
  const [old, now] = [base, head].map((point) => point.margins(metric.column)[3]);
  return base.track === head.track && String(base.setup) === String(head.setup) ? now / old : 1;
}

/**
 * @param {Point | undefined} base @param {Point | undefined} head
 * @param {Metric} metric one that is measured, and no rate
 * @returns {string} a `Verdict`, or what their statuses say if either has no figure
 */
export function lookUp(base, head, metric) {
  if (!base || !head || Number.isNaN(base.figures[metric.name] + head.figures[metric.name])) {
    return site.status_verdicts[`${base?.status ?? "absent"} to ${head?.status ?? "absent"}`];
  }
  if (base.basis.some((each, at) => each && head.basis[at] && each !== head.basis[at])) {
    return "inconclusive";
  }
  const isOtherCard = base.track !== head.track && head.case?.device === "cuda";
  const more = isOtherCard && metric.column === "value" ? site.other_card : 0;
  const [old, now] = [base, head].map((point) => rangesOf(point, metric, more));
  const pace = paceBetween(base, head, metric);
  if (Math.abs(now.value - old.value) <= old.near + now.near) return "same";
  if (now.least > old.most * Math.max(pace, 1)) return "higher";
  return now.most < old.least * Math.min(pace, 1) ? "lower" : "inconclusive";
}

// What two single results of a case can tell.
import { metricFor, noiseOf, TIME } from "dashboard/metrics.js";

export const TOO_NOISY = "too noisy to tell";

/** Each with its tone: the gravest first, and those with nothing to compare last. @type {Record<string, string>} */
export const VERDICTS = {
  "broken": "bad",
  "worse": "bad",
  "still failing": "bad",
  [TOO_NOISY]: "unsure",
  "a peer moved": "unsure",
  "direction unknown": "unsure",
  "bytes differ in source": "unsure",
  "fixed": "good",
  "better": "good",
  "same": "",
  "new": "",
  "only in base": "unsure",
  "only in head": "",
  "no figure": "",
};

/** @param {Point} base @param {Point} head @param {Metric} metric */
export function noiseBetween(base, head, metric) {
  const [one, other] = [base, head].map(({ track }) => noiseOf(metric, track));
  return {
    ...one,
    ratio: Math.max(one.ratio, other.ratio),
    is_noisy: one.is_noisy || other.is_noisy,
  };
}

/**
 * @param {Point | undefined} base @param {Point | undefined} head @param {Metric} metric
 * @returns {string} a key of `VERDICTS`
 */
export function judge(base, head, metric) {
  if (!base || !head) return base ? "only in base" : head?.is_fault ? "broken" : "only in head";
  if (head.status !== "ok") {
    if (base.is_fault && head.is_fault) return "still failing";
    return base.status === "ok" || head.is_fault ? "broken" : "no figure";
  }
  if (base.status !== "ok") return base.is_fault ? "fixed" : "new";
  const [old, now] = [base.figures[metric.name], head.figures[metric.name]];
  if (Number.isNaN(old + now)) return "no figure";
  if (metric.name === "bandwidth" && base.bytes_source !== head.bytes_source) {
    return "bytes differ in source";
  }
  if (Math.abs(now - old) <= metric.slack) return "same";

  const size = old * now > 0 ? Math.max(now / old, old / now) : Infinity;
  const noise = noiseBetween(base, head, metric);
  if (size < noise.ratio) {
    const isSame = (size < noise.floor && !noise.is_noisy) || isUntouched(base, head, metric);
    return isSame ? "same" : TOO_NOISY;
  }
  if (isSameCode(base, head)) return "a peer moved";
  const { better } = metricFor(metric, head.track);
  if (!better) return "direction unknown";
  return now > old === (better === "higher") ? "better" : "worse";
}

/** No commit changes a peer. @param {Point} base @param {Point} head */
function isSameCode(base, head) {
  return head.track.is_peer && base.track === head.track &&
    String(base.setup) === String(head.setup);
}

/**
 * If a peer's runtime agrees, nothing has changed, however widely another of its figures scatters.
 * @param {Point} base @param {Point} head @param {Metric} metric
 */
function isUntouched(base, head, metric) {
  if (!isSameCode(base, head) || metric.column === TIME.column) return false;
  const { is_noisy } = noiseBetween(base, head, TIME);
  return !is_noisy && ["same", TOO_NOISY].includes(judge(base, head, TIME));
}

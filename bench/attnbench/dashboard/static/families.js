// Cases that differ in one size alone, and the power of it that a figure follows.
import { groupBy, mean, sortedBy, unique } from "dashboard/collections.js";
import { describeBatch, dotted, tokens } from "dashboard/format.js";

/** Over a narrower range of sizes, a little noise is a large exponent. */
export const LEAST_SPAN = 2;

/** @param {CasePoint} point */
export const lengthOf = (point) => point.case.kv_len;

/** @param {CasePoint[]} points */
export const lengths = (points) => sortedBy(unique(points.map(lengthOf)), Number);

/**
 * Cases that differ only in N: with the batch fixed, or else with the tokens a batch fixed.
 * @param {CasePoint[]} points
 */
export function findFamilies(points) {
  /** @param {CasePoint} point */
  const shape = ({ track, case: c }) => {
    const queries = c.seq_len === c.kv_len ? null : c.seq_len;
    return [track.sweep, c.device, c.family, c.features, c.heads, queries];
  };
  const families = groupBy(points, shape).flatMap((group) => [
    ...groupBy(group, (point) => point.case.batch),
    ...groupBy(group, (point) => point.case.batch * lengthOf(point)),
  ]);
  return sortedBy(families.filter((each) => lengths(each)[1]), (each) => -lengths(each).length);
}

/** @param {CasePoint[]} family */
export const hasOneBatch = (family) => unique(family.map((point) => point.case.batch)).length === 1;

/** What its cases share, beyond their title. @param {CasePoint[]} family */
export function describeFamily(family) {
  const [{ track, case: c }] = family;
  return dotted(
    track.sweep,
    hasOneBatch(family) ? describeBatch(c) : `${tokens(c.batch * c.kv_len)} tokens a batch`,
    c.seq_len !== c.kv_len && `N counts keys, for ${c.seq_len} queries`,
  );
}

/**
 * Least squares on logarithms. NaN if the sizes lie too close together.
 * @param {number[]} sizes @param {number[]} figures
 */
export function fitPower(sizes, figures) {
  if (!(Math.max(...sizes) >= LEAST_SPAN * Math.min(...sizes))) return NaN;
  const [x, y] = [sizes.map(Math.log), figures.map(Math.log)];
  const dx = x.map((value) => value - mean(x));
  return mean(dx.map((value, at) => value * y[at])) / mean(dx.map((value) => value ** 2));
}

/** @param {number} exponent */
export const powerText = (exponent) =>
  exponent.toFixed(2).replace("-0.00", "0.00").replace("-", "−");

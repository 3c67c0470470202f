// Who ran each problem, who won it, and how the project's own kernels stand against the others.
import { groupBy, maxBy, sortedBy, unique } from "dashboard/collections.js";
import { describeKnobs, dotted } from "dashboard/format.js";
import { isTimed, noiseOf, TIME } from "dashboard/metrics.js";

/**
 * @typedef {object} Contest
 * @property {CasePoint} anchor stands for the problem in its first sweep, wherever the best was found
 * @property {CasePoint[]} entries one for each implementation, the fastest first
 * @property {CasePoint[]} ours
 * @property {CasePoint[]} rivals those of the others that have a time
 */

/**
 * Each implementation's one result for a problem: with no knob set, or else at its best.
 * @param {CasePoint[]} points
 */
export function entriesOf(points) {
  return groupBy(points, (point) => [point.case.impl, point.case.problem]).map((own) => {
    const timed = own.filter(isTimed);
    const plain = own.find((point) => !point.case.knobs.length);
    return plain ?? (timed.length ? maxBy(timed, (point) => -point.figures.time) : own[0]);
  });
}

/** Captures of one name may hold different values, which are different problems. @param {CasePoint} point */
export function capturedInputs({ setup }) {
  return setup.find(([name]) => name === "captured inputs")?.[1];
}

/** A case that several sweeps hold counts once, at its latest result. @param {CasePoint[]} points */
export function latestOfEach(points) {
  return groupBy(points, (point) => [point.case.device, point.track.id, capturedInputs(point)])
    .map((same) => maxBy(same, ({ commit }) => commit.index));
}

/** Sweeps that tune the same kernels are one search, with one best. @param {CasePoint[][]} sweeps of one problem */
function joinSearches(sweeps) {
  return groupBy(sweeps, (sweep) => {
    const tuned = unique(sweep.filter((p) => p.case.knobs.length).map((p) => p.case.impl));
    return tuned.length ? tuned.sort() : sweep[0].track.sweep;
  }).map((alike) => latestOfEach(alike.flat()));
}

/** The contests that some of the shown points are in. @param {Scene} scene @returns {Contest[]} */
export function contestsOf({ points, everyPoint }) {
  /** @param {CasePoint} point */
  const isCandidate = (point) => !point.track.is_peer && point.case.impl !== "naive";
  // Where no other kernel has a time, as on a CPU, naive is what there is to compare.
  const hasOwn = everyPoint.some((point) => isCandidate(point) && point.timer !== "interpreter");
  /** @param {CasePoint} point */
  const isOurs = (point) =>
    !point.track.is_baseline && (hasOwn ? isCandidate(point) : !point.track.is_peer);
  const shown = new Set(points);

  const problems = groupBy(everyPoint, (p) => [p.case.device, p.case.problem, capturedInputs(p)]);
  return problems.flatMap((problem) => {
    const sweeps = groupBy(problem, ({ track }) => track.sweep);
    const met = new Set(
      sweeps.filter((each) => !each.every(isOurs)).flat().map((p) => p.case.impl),
    );
    const visible = sweeps.filter((sweep) => sweep.some((point) => shown.has(point)));
    return joinSearches(visible).map((sweep) => {
      // A kernel that has a sweep to itself meets the peers that ran its problem in others.
      const isAlone = sweep.some((point) => !met.has(point.case.impl));
      const guests = isAlone ? problem.filter((point) => !isOurs(point)) : [];
      const entries = sortedBy(entriesOf([...sweep, ...guests]), (p) => p.figures.time || 1e9);
      const rivals = entries.filter((point) => !isOurs(point) && isTimed(point));
      return { anchor: sweep[0], entries, ours: entries.filter(isOurs), rivals };
    });
  });
}

/** Whether two times lie within their noise of each other. @param {Point} one @param {Point} other */
export function isTie(one, other) {
  const noise = Math.max(...[one, other].map(({ track }) => noiseOf(TIME, track).ratio));
  return Math.abs(Math.log(one.figures.time / other.figures.time)) < Math.log(noise);
}

/** What must stand beside an entry's time. @param {CasePoint} point */
export function qualifiers({ case: { knobs }, concessions, dense_mask }) {
  const best = knobs.length > 0 && `at its best: ${describeKnobs(knobs)}`;
  return dotted(best, dense_mask && "dense mask", ...concessions);
}

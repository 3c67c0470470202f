// Cases that differ in one size alone, and the power of it that a figure follows.
"use strict";

const lengthOf = (point) => point.track.case.kv_len;
const lengths = (points) => unique(points.map(lengthOf)).sort((a, b) => a - b);

/** Cases that differ only in N: with the batch fixed, or else with the tokens a batch fixed. */
function findFamilies(points) {
  const shape = ({ track: { sweep, case: c } }) => {
    const queries = c.seq_len === c.kv_len ? null : c.seq_len;
    return [sweep, c.family, c.features, c.heads, queries];
  };
  const varied = (groups) => groups.filter((group) => lengths(group).length > 1);
  return groupBy(points, shape)
    .flatMap((group) => {
      const byBatch = varied(groupBy(group, ({ track }) => track.case.batch));
      const byTokens = varied(groupBy(group, (point) => point.track.case.batch * lengthOf(point)));
      return [...byBatch, ...byTokens];
    })
    .sort((a, b) => lengths(b).length - lengths(a).length);
}

const variantOf = ({ track: { case: c } }) => `${c.impl} ${describeKnobs(c.knobs)}`.trim();

/** A family's points as one line for each implementation and setting of its knobs. */
function curvesAgainstLength(points) {
  return groupBy(points, variantOf).map((line) => ({
    impl: line[0].track.case.impl,
    name: variantOf(line[0]),
    line: line.sort((a, b) => lengthOf(a) - lengthOf(b)),
  }));
}

/** Least squares on logarithms. */
function fitPower(points, xOf, yOf) {
  const [x, y] = [xOf, yOf].map((of) => points.map((point) => Math.log(of(point))));
  const dx = x.map((value) => value - mean(x));
  return mean(dx.map((value, at) => value * y[at])) / mean(dx.map((value) => value ** 2));
}

/** A logarithmic axis with a tick at each of the sizes measured. */
function steppedAxis(title, ticks, label) {
  const range = [Math.log10(ticks[0] / 1.3), Math.log10(ticks.at(-1) * 1.3)];
  return axis({ title, type: "log", range, tickvals: ticks, ticktext: ticks.map(label) });
}

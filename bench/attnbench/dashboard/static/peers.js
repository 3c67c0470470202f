// Our speed against each peer's, for the overview.
import { geometricMean, groupBy, maxBy, rankedBy, unique } from "dashboard/collections.js";
import { capturedInputs, contestsOf } from "dashboard/contests.js";
import { exported, originColumns, sheetOf } from "dashboard/csv.js";
import { card, el, tile } from "dashboard/dom.js";
import { count, dotted, factor } from "dashboard/format.js";
import { isTimed, TIME } from "dashboard/metrics.js";
import { implName, lookOf } from "dashboard/palette.js";
import { dataTable } from "dashboard/table.js";

export const PASSES = ["forward", "backward", "both"];

/** @typedef {ReturnType<typeof peerMatches>[number]} Match */

/** @param {number} speedup */
export const speedText = (speedup) => factor(1 / speedup, TIME.words);

/** Each of our implementations against each peer, over the problems that both ran. @param {Scene} scene */
export function peerMatches(scene) {
  const shown = new Set(scene.points);
  const everyPair = contestsOf(scene)
    .flatMap(({ ours, rivals }) =>
      ours.filter(isTimed).flatMap((ours) =>
        rivals.map((peer) => ({ ours, peer, speedup: peer.figures.time / ours.figures.time }))
      )
    )
    .filter(({ ours, peer }) => !peer.dense_mask && (shown.has(ours) || shown.has(peer)));
  // A problem that several sweeps hold counts once, at its latest result.
  const pairs = groupBy(
    everyPair,
    (
      { ours: { case: c }, peer },
    ) => [c.impl, peer.case.impl, c.problem, c.device, capturedInputs(peer)],
  ).map((same) => maxBy(same, ({ ours }) => ours.commit.index));
  const matches = groupBy(
    pairs,
    ({ ours: { case: c }, peer }) => [c.impl, peer.case.impl, c.pass_, c.device],
  )
    .map((group) => {
      const [{ ours: { case: c }, peer }] = group;
      const speedups = group.map(({ speedup }) => speedup);
      const isTuned = group.some(({ ours }) => ours.case.knobs.length);
      const concessions = unique(group.flatMap(({ ours }) => ours.concessions));
      return {
        pairs: group,
        ours: c.impl,
        peer: peer.case.impl,
        detail: dotted(
          c.pass_,
          c.device === "cpu" && "CPU",
          isTuned && "at its best",
          ...concessions,
        ),
        rank: [
          pairs.filter(({ ours }) => ours.case.impl === c.impl).length,
          -PASSES.indexOf(c.pass_),
          peer.track.is_baseline,
        ],
        mean: geometricMean(speedups),
        least: Math.min(...speedups),
        most: Math.max(...speedups),
      };
    });
  return rankedBy(matches, ({ rank, mean }) => [...rank, -mean]);
}

/** @param {Match} match */
export function peerTile({ ours, peer, mean, detail, pairs }) {
  const cases = `mean of ${count(pairs.length, "case")}`;
  return tile(`${ours} against ${peer}`, speedText(mean), dotted(detail, cases));
}

/** The range and the mean, on a logarithmic scale from ¼× to 4×. @param {Match} match */
function speedBar({ peer, least, mean, most }) {
  /** @param {number} ratio */
  const place = (ratio) => 50 + 25 * Math.max(-2, Math.min(2, Math.log2(ratio)));
  return el(
    "div.speed",
    { style: `color:${lookOf(peer).color}`, "aria-hidden": "true" },
    el("span.range", { style: `left:${place(least)}%;right:${100 - place(most)}%` }),
    el("span.mean", { style: `left:${place(mean)}%` }),
  );
}

/** @param {Match["pairs"]} pairs */
function sheet(pairs) {
  /** @type {Column<Match["pairs"][number]>[]} */
  const columns = [
    ...originColumns((/** @type {{ours: Point}} */ { ours }) => ours),
    exported("Case", ({ ours }) => ours.track.id),
    exported("Runtime (seconds)", ({ ours }) => ours.figures.time),
    exported("Peer", ({ peer }) => peer.case.impl),
    exported("Peer's commit", ({ peer }) => peer.commit.hash),
    exported("Peer's runtime (seconds)", ({ peer }) => peer.figures.time),
    exported("Speed-up", ({ speedup }) => speedup),
  ];
  return sheetOf(columns, pairs);
}

/** @param {Match[]} matches */
export function peerCard(matches) {
  /** @type {Column<Match>[]} */
  const columns = [
    { title: "Ours", value: (m) => m.ours, show: (m) => [implName(m.ours), el("small", m.detail)] },
    {
      title: "Peer",
      value: (m) => m.peer,
      show: (m) => [implName(m.peer), el("small", count(m.pairs.length, "case"))],
    },
    { title: "Slower | faster", kind: "bar", value: (m) => m.mean, show: speedBar },
    {
      title: "Ours is",
      kind: "number",
      value: (m) => m.mean,
      show: ({ mean, least, most }) => [
        el("b", speedText(mean)),
        least < most && el("small", `${speedText(least)} to ${speedText(most)}`),
      ],
    },
  ];
  const options = { limit: 6, sheet: () => sheet(matches.flatMap(({ pairs }) => pairs)) };
  const subtitle = "Runtime: geometric mean and range, leaving out SDPA with a dense mask";
  return card("Against each peer", subtitle, dataTable("peers", columns, matches, options));
}

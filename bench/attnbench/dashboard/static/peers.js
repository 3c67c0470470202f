// Our speed against each peer's, for the overview.
import { geometricMean, groupBy, maxBy, rankedBy, unique } from "dashboard/collections.js";
import { exported, originColumns, sheetOf } from "dashboard/csv.js";
import { card, el } from "dashboard/dom.js";
import { dotted, factor } from "dashboard/format.js";
import { TIME } from "dashboard/metrics.js";
import { implName } from "dashboard/palette.js";
import { duelColumns, standings } from "dashboard/standings.js";
import { dataTable, numberColumn } from "dashboard/table.js";

/** @param {Scene} scene */
export async function peerCard(scene) {
  const shown = new Set(scene.tracks);
  const every = (await standings(scene, "contests")).flatMap(({ duels }) => duels)
    .filter(({ verdict, other }) => verdict && !other.dense_mask)
    .filter(({ one, other }) => shown.has(one.track) || shown.has(other.track));
  /** @param {Duel} duel */
  const sides = ({ one: { case: c }, other }) => [c.impl, other.case.impl, c.pass_, c.device];
  // A problem that several sweeps hold counts once, at its latest result.
  const duels = groupBy(every, (duel) => [sides(duel), duel.one.case.problem, duel.one.basis])
    .map((same) => maxBy(same, ({ one }) => one.commit.index));
  if (!duels.length) return null;
  const subtitle = "Geometric means of the runtime. A tie is same or inconclusive. " +
    "A peer with a dense mask is left out";
  const matches = rankedBy(groupBy(duels, sides), (match) => [match.length]);
  const options = { limit: 6, sheet: () => sheetOf(DUEL_COLUMNS, matches.flat()) };
  return card("Against each peer", subtitle, dataTable("peers", MATCH_COLUMNS, matches, options));
}

/** @param {number} ratio */
const speed = (ratio) => factor(ratio, TIME.words);

/** @param {Duel[]} match */
function detail(match) {
  const { pass_, device } = match[0].one.case;
  const isTuned = match.some(({ one }) => one.case.knobs.length);
  const concessions = unique(match.flatMap(({ one }) => one.concessions));
  return dotted(pass_, device === "cpu" && "CPU", isTuned && "at its best", ...concessions);
}

/** @param {Duel[]} match */
function score(match) {
  const [won, lost] = ["lower", "higher"].map((end) =>
    match.filter((d) => d.verdict === end).length
  );
  return [won, match.length - won - lost, lost].join("–");
}

/** @type {Column<Duel[]>[]} */
const MATCH_COLUMNS = [
  {
    title: "Ours",
    value: ([{ one }]) => one.case.impl,
    show: (match) => [implName(match[0].one.case.impl), el("small", detail(match))],
  },
  {
    title: "Peer",
    value: ([{ other }]) => other.case.impl,
    show: ([{ other }]) => implName(other.case.impl),
  },
  { title: "Won–tied–lost", kind: "number", value: (match) => match.length, show: score },
  numberColumn("Mean", (match) => geometricMean(match.map(({ ratio }) => ratio)), speed),
  numberColumn("Worst", (match) => Math.max(...match.map(({ ratio }) => ratio)), speed),
];

/** @type {Column<Duel>[]} */
const DUEL_COLUMNS = [
  ...originColumns((/** @type {Duel} */ { one }) => one),
  exported("Case", ({ one }) => one.track.id),
  exported("Runtime (seconds)", ({ one }) => one.figures.time),
  exported("Peer", ({ other }) => other.case.impl),
  exported("Peer's runtime (seconds)", ({ other }) => other.figures.time),
  exported("Speed-up", ({ ratio }) => 1 / ratio),
  duelColumns("Ours", (/** @type {Duel} */ duel) => duel)[1],
];

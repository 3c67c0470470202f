// How one commit's results stand against each other. dashboard/standings.py has judged them.
import { groupBy, unique } from "dashboard/collections.js";
import { exported } from "dashboard/csv.js";
import { asLatest, snapshot, standingsAt } from "dashboard/data.js";
import { el } from "dashboard/dom.js";
import { describeKnobs, dotted, factor } from "dashboard/format.js";
import { TIME } from "dashboard/metrics.js";

/**
 * Those that the filters leave any part of, whole: so no filter changes who is best.
 * @param {Scene} scene @param {StandingKind} kind @returns {Promise<Standing[]>}
 */
export async function standings({ machine, tracks, commit }, kind) {
  const shown = new Set(tracks.filter((track) => commit || track.is_current));
  const stored = (await standingsAt(machine, commit))[kind].filter(({ tracks, sweep }) =>
    tracks.map((at) => machine.tracks[at])
      .some((track) => shown.has(track) && track.sweep === (sweep ?? track.sweep))
  );
  const byCommit = groupBy(stored, (each) => each.commit).map(async (some) => {
    const numbers = some.flatMap(({ tracks, duels }) => [...tracks, ...duels.map(([, at]) => at)]);
    const wanted = unique(numbers).map((at) => machine.tracks[at]);
    const found = await snapshot(wanted, machine.commits[some[0].commit]);
    const points = Object.fromEntries(
      found.map((point) => [point.track.index, commit ? point : asLatest(point)]),
    );
    /** @param {number} at */
    const pointOf = (at) => /** @type {CasePoint} */ (points[at]);
    /** @param {StoredDuel} duel @returns {Duel} */
    const duelOf = ([one, other, verdict]) => ({
      one: pointOf(one),
      other: pointOf(other),
      verdict,
      ratio: pointOf(one).figures.time / pointOf(other).figures.time,
    });
    return some.map(({ sweep, tracks, ours = [], duels, baseline = [] }) => ({
      sweep: sweep ?? machine.tracks[tracks[0]].sweep,
      points: tracks.map(pointOf),
      ours: ours.map(pointOf),
      duels: duels.map(duelOf),
      baseline: baseline.map(duelOf),
    }));
  });
  return (await Promise.all(byCommit)).flat();
}

/** @param {Duel} duel */
const verdictOf = ({ verdict }) =>
  verdict === "lower" ? TIME.words[0] : verdict === "higher" ? TIME.words[1] : verdict;

/** Such as "1.40× faster", or "1.01× slower" over "same". @param {Duel | undefined} duel */
function showDuel(duel) {
  if (!duel?.verdict) return null;
  const tone = { lower: "good", higher: "bad", same: "", inconclusive: "" }[duel.verdict];
  const size = el(tone ? `b.${tone}` : "span.muted", factor(duel.ratio, TIME.words));
  return [size, !tone && el("small", duel.verdict)];
}

/**
 * @template Row @param {string} title @param {(row: Row) => Duel | undefined} of
 * @returns {Column<Row>[]}
 */
export function duelColumns(title, of) {
  /** @param {string} part @param {(duel: Duel) => string | null} read @returns {Column<Row>} */
  const inSheet = (part, read) =>
    exported(`${title}: ${part}`, (row) => {
      const duel = of(row);
      return duel && read(duel);
    });
  return [
    {
      title,
      unit: "ratio of times",
      kind: "number",
      value: (row) => of(row)?.ratio,
      show: (row) => showDuel(of(row)),
    },
    inSheet("verdict", verdictOf),
    inSheet("other", ({ other: { track } }) => `${track.sweep}: ${track.id}`),
  ];
}

/** What must stand beside an entry's time. @param {CasePoint} point */
export function qualifiers({ case: { knobs }, concessions, dense_mask }) {
  const best = knobs.length > 0 && `at its best: ${describeKnobs(knobs)}`;
  return dotted(best, dense_mask && "dense mask", ...concessions);
}

/** The words that all of the cases share, and the rest of each. @param {Case[]} cases */
export function toldApart(cases) {
  const shared = cases[0].traits.filter((word) => cases.every((c) => c.traits.includes(word)));
  const rests = cases.map((c) => c.traits.filter((word) => !shared.includes(word)).join(", "));
  return { shared: dotted(...shared), rests };
}

// Throughput against N, as attention papers print it, and the winner of each problem.
import { groupedBars } from "dashboard/bars.js";
import { groupBy, naturally, rankedBy, sortedBy, sum, unique } from "dashboard/collections.js";
import { contestsOf, isTie, qualifiers } from "dashboard/contests.js";
import { paged } from "dashboard/controls.js";
import { exported, pointSheet } from "dashboard/csv.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { describeFamily, findFamilies, lengthOf, lengths } from "dashboard/families.js";
import { describeBatch, dotted, tokens } from "dashboard/format.js";
import { absence, FLOPS, isTimed, show, TIME } from "dashboard/metrics.js";
import { implName } from "dashboard/palette.js";
import { PASSES, speedText } from "dashboard/peers.js";
import { dataTable } from "dashboard/table.js";

/** @typedef {import("dashboard/contests.js").Contest} Contest */

/** @param {Contest} contest */
function kindOf({ entries: [{ case: { features } }] }) {
  if (features.model) return "Models";
  return features.requests || features.page_size ? "Serving batches" : "Dense batches";
}

/** The papers' order: forward first, then by head size, mask and N. @param {Contest} contest */
function placeOf({ entries: [{ case: c }] }) {
  const shape = [c.dtype, c.head_dim, Number(c.causal), c.kv_len, c.problem];
  return [c.features.model, PASSES.indexOf(c.pass_), ...shape].join(" ");
}

/** @param {Scene} scene */
function render(scene) {
  const contests = contestsOf(scene)
    .filter(({ entries }) => entries.some(isTimed))
    .sort((a, b) => naturally(placeOf(a), placeOf(b)));
  if (!contests.length) {
    return emptyView("Nothing to rank", "This view needs timed attention cases.");
  }
  /** @param {string} kind */
  const ofKind = (kind) => contests.filter((contest) => kindOf(contest) === kind);
  const sweeps = richestFirst(ofKind("Dense batches"));
  const { shown, more } = paged(sweeps.flatMap(({ panels }) => panels), 6, "chart");
  const tables = Object.entries({
    "Models": ofKind("Models"),
    "Serving batches": ofKind("Serving batches"),
    "Dense batches": sweeps.flatMap((sweep) => sweep.contests),
  }).map(([kind, all]) => {
    const own = sortedBy(all, ({ rivals }) => Number(!rivals.length));
    return own.length > 0 && card(kind, "The winner of each problem, by runtime", table(kind, own));
  });
  return [el("div.columns", shown.map(panel)), more, tables];
}

/** Each sweep's contests and panels, the papers' grid first. @param {Contest[]} contests */
function richestFirst(contests) {
  const bySweep = groupBy(contests, ({ anchor }) => anchor.track.sweep);
  const sweeps = bySweep.map((own) => ({ contests: own, panels: panelsOf(own) }));
  return rankedBy(sweeps, ({ panels }) => [sum(panels.map(richness)), -panels.length]);
}

/**
 * Its bars beyond the first group, so that no number of lone shapes outweighs a grid. Papers lead
 * with the forward pass, which counts double.
 * @param {CasePoint[]} family
 */
function richness(family) {
  const timed = family.filter(isTimed);
  const bars = timed.length - unique(timed.map((point) => point.case.impl)).length;
  return family[0].case.pass_ === "forward" ? 2 * bars : bars;
}

/** @param {Contest[]} contests of one sweep */
function panelsOf(contests) {
  const anchors = new Map(contests.map(({ anchor, entries }) => [anchor, entries]));
  const families = findFamilies([...anchors.keys()]);
  const inFamily = new Set(families.flat());
  const byQueries = groupBy(
    [...anchors.keys()].filter((anchor) => !inFamily.has(anchor)),
    ({ case: c }) => [c.device, c.family, c.features, c.heads, c.batch, c.kv_len],
  );
  return [...families, ...byQueries]
    .map((family) => family.flatMap((anchor) => anchors.get(anchor) ?? []));
}

/**
 * What a panel's cases share, and its axis: N, or else the queries on one cache.
 * @param {CasePoint[]} family @returns {[string, Parameters<typeof groupedBars>[2]]}
 */
function groupsOf(family) {
  const [{ track, case: c }] = family;
  const queries = sortedBy(unique(family.map((point) => point.case.seq_len)), Number);
  if (lengths(family).length > 1 || queries.length === 1) {
    const names = lengths(family).map(tokens);
    return [describeFamily(family), {
      title: "Sequence length N",
      names,
      of: (point) => tokens(lengthOf(point)),
    }];
  }
  return [dotted(track.sweep, describeBatch(c), `${tokens(c.kv_len)} keys`), {
    title: "Queries",
    names: queries.map(String),
    of: (point) => String(point.case.seq_len),
  }];
}

/** @param {CasePoint[]} family */
function panel(family) {
  const own = sortedBy(family, (point) => Number(point.track.is_peer));
  const { family: title } = own[0].case;
  const hasConcession = family.some((point) => point.concessions.length);
  const [shared, groups] = groupsOf(own);
  const subtitle = dotted(shared, hasConcession && "* with a looser check");
  // A peer that is not installed would only take up room.
  const tried = new Set(family.filter((p) => p.status !== "skipped").map((p) => p.case.impl));
  const points = family.filter((point) => tried.has(point.case.impl) || !point.track.is_peer);
  return card(title, subtitle, groupedBars(points, FLOPS, groups, title, subtitle));
}

/** @param {CasePoint | undefined} point */
function entry(point) {
  if (!point) return null;
  const figures = isTimed(point) ? dotted(show(TIME, point), show(FLOPS, point)) : absence(point);
  const detail = el("small", { title: point.reason }, figures);
  return [implName(point.case.impl), detail, el("small", qualifiers(point))];
}

/** @param {Point | undefined} ours @param {Point | undefined} other */
const speedup = (ours, other) => (other?.figures.time ?? NaN) / (ours?.figures.time ?? NaN);

/** @param {Contest} contest */
const baselineOf = ({ rivals }) => rivals.find(({ track }) => track.is_baseline);

/** @param {string} title @param {(contest: Contest) => CasePoint | undefined} otherOf @returns {Column<Contest>} */
function ratioColumn(title, otherOf) {
  return {
    title,
    kind: "number",
    value: (contest) => speedup(contest.ours[0], otherOf(contest)),
    show(contest) {
      const [ours, other] = [contest.ours[0], otherOf(contest)];
      const ratio = speedup(ours, other);
      if (!other || !ratio) return null;
      const tone = isTie(ours, other) ? "muted" : ratio > 1 ? "good" : "bad";
      return [el(`b.${tone}`, speedText(ratio)), isTie(ours, other) && el("small", "within noise")];
    },
  };
}

/** @param {string} kind @param {Contest[]} contests */
function table(kind, contests) {
  /** @param {string} title @param {(contest: Contest) => CasePoint | undefined} of @returns {Column<Contest>} */
  const entryColumn = (title, of) => ({
    title,
    value: (c) => of(c)?.case.impl,
    show: (c) => entry(of(c)),
  });
  /** @type {Column<Contest>[]} */
  const columns = [
    {
      title: "Problem",
      kind: "wide",
      value: ({ entries: [{ case: c }] }) => c.title,
      show({ entries, ours }) {
        const { case: c, track } = ours[0] ?? entries[0];
        const { model, requests } = c.features;
        const parts = c.title.split(" · ");
        const name = dotted(...parts.filter((part) => part === model || part === requests));
        const rest = dotted(...parts.filter((part) => part !== model && part !== requests));
        return [
          name && el("b", `${name} `),
          rest,
          el("small", dotted(track.sweep, describeBatch(c))),
        ];
      },
    },
    entryColumn("Winner", ({ entries }) => entries[0]),
    entryColumn("Ours", ({ ours }) => ours[0]),
    entryColumn("Best peer", ({ rivals }) => rivals[0]),
    ratioColumn("Ours against it", ({ rivals }) => rivals[0]),
  ];
  if (contests.some(baselineOf)) {
    const names = unique(contests.flatMap((contest) => baselineOf(contest)?.case.impl ?? []));
    columns.push(
      ratioColumn(`Against ${names.length > 1 ? "the baseline" : names[0]}`, baselineOf),
    );
  }
  const contestOf = new Map(contests.flatMap((each) => each.entries.map((point) => [point, each])));
  const sheet = () =>
    pointSheet([...contestOf.keys()], [TIME, FLOPS], [
      exported("Winner", (point) => contestOf.get(point)?.entries[0].case.impl),
      exported("Best peer", (point) => contestOf.get(point)?.rivals[0]?.case.impl),
      exported("Speed-up over it", (point) => speedup(point, contestOf.get(point)?.rivals[0])),
    ]);
  return dataTable(kind.toLowerCase().replace(" ", "-"), columns, contests, { limit: 25, sheet });
}

/** @type {View} */
export default { title: "Leaderboard", atCommit: true, render };

// Every implementation on each problem, and ours beside the best peer.
import { chart } from "dashboard/chart.js";
import {
  groupBy,
  maxBy,
  naturally,
  rankedBy,
  sortedBy,
  sum,
  unique,
} from "dashboard/collections.js";
import { oldBadge, paged } from "dashboard/controls.js";
import { exported, originColumns, pointSheet } from "dashboard/csv.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { describeFamily, findFamilies, lengthOf, lengths } from "dashboard/families.js";
import {
  describeBatch,
  dotted,
  multipleFor,
  threeDigits,
  tokens,
  wrapped,
} from "dashboard/format.js";
import { absence, describePoint, FLOPS, isTimed, show, TIME } from "dashboard/metrics.js";
import { implName } from "dashboard/palette.js";
import { duelColumns, qualifiers, standings, toldApart } from "dashboard/standings.js";
import { dataTable } from "dashboard/table.js";
import { groupedBars, rowAxis, tickedAxis } from "dashboard/traces.js";

const PASSES = ["forward", "backward", "both"];
const ROWS_A_CHART = 6;

/** @typedef {{contests: Standing[], worth: number, draw: () => HTMLElement}} Panel */
/** @typedef {{contest: Standing, ours?: CasePoint, duel?: Duel, baseline?: Duel}} Row */

/** The papers' order: forward first, then by head size, mask and N. @param {Standing} contest */
function placeOf({ points: [{ case: c }] }) {
  const shape = [c.dtype, ...Object.values(c.choices), c.kv_len, c.problem];
  return [c.features.model, PASSES.indexOf(c.pass_), ...shape].join(" ");
}

/** A result of the contest's own sweep. @param {Standing} contest */
const anchorOf = ({ points, sweep }) => points.find((p) => p.track.sweep === sweep) ?? points[0];

/** @param {Scene} scene */
async function render(scene) {
  const contests = (await standings(scene, "contests"))
    .filter(({ points }) => points.some(isTimed))
    .sort((a, b) => naturally(placeOf(a), placeOf(b)));
  if (!contests.length) {
    return emptyView("Nothing to rank", "This view needs timed cases of a sweep.");
  }
  const sweeps = groupBy(contests, (each) => [each.sweep, anchorOf(each).commit.index]).map(
    panelsOf,
  );
  const panels = rankedBy(sweeps, (own) => [
    anchorOf(own[0].contests[0]).commit.index,
    sum(own.map(({ worth }) => worth)),
    -own.length,
  ]).flat();
  const { shown, more } = paged(panels, 6, "chart");
  const rows = unique(panels.flatMap((panel) => panel.contests)).flatMap(rowsOf);
  return [
    el("div.columns", shown.map((panel) => panel.draw())),
    more,
    card("Every problem", "Ours beside the fastest peer of the same commit", table(rows)),
  ];
}

/** Those that differ in one size share a chart, and so do the rest. @param {Standing[]} contests of one sweep */
function panelsOf(contests) {
  const byAnchor = new Map(contests.map((contest) => [anchorOf(contest), contest]));
  /** @param {CasePoint[]} anchors */
  const contestsOf = (anchors) => anchors.flatMap((anchor) => byAnchor.get(anchor) ?? []);
  const anchors = [...byAnchor.keys()];
  const byLength = findFamilies(anchors);
  const byQueries = groupBy(
    anchors.filter((anchor) => !byLength.flat().includes(anchor)),
    ({ case: c }) => [c.device, c.family, c.features, c.heads, c.batch, c.kv_len],
  ).filter((family) => family.length > 1);
  const families = [...byLength, ...byQueries];
  const inFamily = new Set(families.flat());
  const rest = contestsOf(anchors.filter((anchor) => !inFamily.has(anchor)));
  /** @type {Panel[]} */
  const grids = families.map(contestsOf).map((own) => ({
    contests: own,
    worth: worthOf(own.flatMap(({ points }) => points).filter(isTimed)),
    draw: () => grid(own),
  }));
  const lists = groupBy(rest, (each) => Math.floor(rest.indexOf(each) / ROWS_A_CHART));
  return [
    ...grids,
    ...lists.map((own, at) => {
      const title = dotted(own[0].sweep, lists.length > 1 && `part ${at + 1} of ${lists.length}`);
      return { contests: own, worth: 0, draw: () => list(own, title) };
    }),
  ];
}

/** Its bars beyond the first group. Papers lead with the forward pass, which counts double. @param {CasePoint[]} timed */
function worthOf(timed) {
  const bars = timed.length - unique(timed.map((point) => point.case.impl)).length;
  return timed[0].case.pass_ === "forward" ? 2 * bars : bars;
}

/** A peer that is not installed would only take up room. @param {Standing[]} contests */
function entrants(contests) {
  const points = contests.flatMap((contest) => contest.points);
  const tried = new Set(points.filter((p) => p.status !== "skipped").map((p) => p.case.impl));
  return points.filter((point) => tried.has(point.case.impl) || !point.track.is_peer);
}

/** @param {Metric} metric @param {CasePoint} point */
const about = (metric, point) => describePoint(metric, point, [point.track.id, qualifiers(point)]);

/** Throughput against N, or else against the queries on one cache. @param {Standing[]} contests */
function grid(contests) {
  const [points, anchors] = [entrants(contests), contests.map(anchorOf)];
  const [{ track, case: c }] = anchors;
  const isByLength = lengths(anchors).length > 1;
  /** @param {CasePoint} point */
  const sizeOf = (point) => (isByLength ? lengthOf(point) : point.case.seq_len);
  const sizes = sortedBy(unique(anchors.map(sizeOf)), Number);
  const subtitle = isByLength
    ? describeFamily(anchors)
    : dotted(track.sweep, describeBatch(c), `${tokens(c.kv_len)} keys`);
  const most = maxBy(points, (point) => point.figures.flops || 0).figures.flops;
  const [scale, symbol] = multipleFor(most, FLOPS.unit);
  const plot = () => ({
    data: groupedBars(points, (point) => ({
      group: sizes.indexOf(sizeOf(point)),
      size: point.figures.flops / scale,
      text: isTimed(point) ? threeDigits(point.figures.flops / scale) : absence(point),
      about: about(FLOPS, point),
    })),
    layout: {
      xaxis: tickedAxis(isByLength ? "Sequence length N" : "Queries", [
        ...sizes.map(tokens).entries(),
      ]),
      yaxis: {
        title: { text: `${FLOPS.label} (${symbol})` },
        autorangeoptions: { include: [1.12 * most / scale] },
      },
    },
  });
  const sheet = () => pointSheet(points, [FLOPS]);
  return card(c.family, subtitle, chart({ title: c.family, subtitle, points, sheet, plot }));
}

/** Unlike problems have no common scale, so each is set against its own fastest. @param {Standing[]} contests @param {string} title */
function list(contests, title) {
  const points = entrants(contests);
  const { shared, rests } = toldApart(contests.map((contest) => anchorOf(contest).case));
  const labels = rests.map((words) => wrapped(words, innerWidth < 600 ? 20 : 32));
  const plot = () => ({
    data: groupedBars(points, (point) => {
      const group = contests.findIndex((contest) => contest.points.includes(point));
      // With no bar, there is no colour to say whose it is.
      const text = isTimed(point) ? show(TIME, point) : `${point.case.impl}: ${absence(point)}`;
      return {
        group,
        size: contests[group].points[0].figures.time / point.figures.time,
        text: dotted(text, point.dense_mask && "dense mask"),
        about: about(TIME, point),
      };
    }, false),
    layout: {
      xaxis: {
        title: { text: "Speed, of the fastest" },
        tickformat: ".0%",
        tickvals: [0, 0.25, 0.5, 0.75, 1],
        autorangeoptions: { include: [1.25] },
      },
      yaxis: { ...rowAxis(labels), tickfont: { size: 11 } },
    },
  });
  const bars = unique(points.map((point) => point.case.impl)).length;
  const height = 90 +
    contests.length * 15 * (1 + Math.max(bars, ...labels.map((label) => label.split("\n").length)));
  const sheet = () => pointSheet(points, [TIME, FLOPS]);
  return card(title, shared, chart({ title, subtitle: shared, points, sheet, plot, height }));
}

/** One for each kernel of ours. Its first duel is with the best peer. @param {Standing} contest @returns {Row[]} */
function rowsOf(contest) {
  if (!contest.ours.length) return [{ contest }];
  return contest.ours.map((ours) => ({
    contest,
    ours,
    duel: contest.duels.find(({ one }) => one === ours),
    baseline: contest.baseline.find(({ one }) => one === ours),
  }));
}

/** @param {CasePoint | undefined} point */
function entry(point) {
  if (!point) return null;
  const figures = isTimed(point)
    ? dotted(show(TIME, point), point.flops > 0 && show(FLOPS, point))
    : absence(point);
  const detail = el("small.figures", { title: point.reason }, figures);
  return [implName(point.case.impl), detail, el("small", qualifiers(point))];
}

/** @param {Row} row */
function others({ contest, ours, duel }) {
  const rest = contest.points.filter((p) =>
    p !== ours && p !== duel?.other && p.status !== "skipped"
  );
  return rest.map((point) => {
    const notes = qualifiers(point) && ` (${qualifiers(point)})`;
    return `${point.case.impl} ${isTimed(point) ? show(TIME, point) : absence(point)}${notes}`;
  }).join(", ");
}

/** @param {Row[]} rows */
function table(rows) {
  /** @param {Row} row */
  const pointOf = ({ ours, contest }) => ours ?? anchorOf(contest);
  /** @type {Column<Row>[]} */
  const columns = [
    ...originColumns(pointOf),
    exported("Case", (row) => pointOf(row).track.id),
    {
      title: "Problem",
      kind: "wide",
      value: (row) => pointOf(row).case.title,
      show: (row) => [
        pointOf(row).case.title,
        el(
          "small",
          dotted(row.contest.sweep, describeBatch(pointOf(row).case)),
          oldBadge(pointOf(row)),
        ),
      ],
    },
    { title: "Ours", value: ({ ours }) => ours?.case.impl, show: ({ ours }) => entry(ours) },
    exported("Runtime (seconds)", ({ ours }) => ours?.figures.time),
    {
      title: "Best peer",
      value: ({ duel }) => duel?.other.case.impl,
      show: ({ duel }) => entry(duel?.other),
    },
    ...duelColumns("Against it", (/** @type {Row} */ { duel }) => duel),
  ];
  const names = unique(rows.flatMap(({ baseline }) => baseline?.other.case.impl ?? []));
  if (names.length) {
    const title = `Against ${names.length > 1 ? "the baseline" : names[0]}`;
    columns.push(...duelColumns(title, (/** @type {Row} */ { baseline }) => baseline));
  }
  columns.push({
    title: "The others",
    kind: "wide",
    value: others,
    show: (r) => others(r) && el("small", others(r)),
  });
  return dataTable("leaderboard", columns, rows, { limit: 25 });
}

/** @type {View} */
export default { title: "Leaderboard", atCommit: true, render };

// One chart a problem, across commits, with a line for each implementation.
import { changeColumns, changeSize } from "dashboard/changes.js";
import { chart } from "dashboard/chart.js";
import { groupBy, rankedBy, unique } from "dashboard/collections.js";
import { metricSwitch, paged } from "dashboard/controls.js";
import { series } from "dashboard/data.js";
import { card, el } from "dashboard/dom.js";
import { describeBatch, dotted, noiseText } from "dashboard/format.js";
import {
  absence,
  BANDWIDTH,
  chosenMetric,
  isTimed,
  metricFor,
  metricNamed,
  noiseOf,
} from "dashboard/metrics.js";
import { dataTable } from "dashboard/table.js";
import { timeline } from "dashboard/timeline.js";

const CHARTS_A_PAGE = 4;
const MOST_LINES = 8;
const KEY =
  "▲▼ change point, hollow if unconfirmed · band: middle half of the samples · dotted: an upgrade";

/** @param {Scene} scene */
function render({ machine, tracks }) {
  const metric = chosenMetric(tracks);
  /** @param {Track} track */
  const changesOf = (track) => track.changes.filter(({ readings }) => readings[metric.name]);
  // In the order of the overview, as far as it asks for anything.
  const urgent = machine.findings
    .filter(({ kind }) => ["failing", "worse", "upgrade", "unconfirmed"].includes(kind))
    .filter((each) => each.kind === "failing" || metricNamed(each.metric).column === metric.column)
    .flatMap((each) => each.tracks);
  const ranked = rankedBy(problemsOf(tracks), (group) => [
    Math.max(
      ...group.map((track) => urgent.includes(track) ? urgent.length - urgent.indexOf(track) : 0),
    ),
    group.some(({ latest }) => (latest?.figures[metric.name] ?? NaN) >= 0),
    group.some(({ recent }) => recent?.commits.length === 2),
    Math.min(group.filter((track) => track.is_current).length, 5),
    Math.max(0, ...group.flatMap(changesOf).map(changeSize)),
  ]);
  const { shown, more } = paged(ranked, CHARTS_A_PAGE, "chart");
  return [
    el(
      "div.toolbar",
      metricSwitch(tracks),
      el("p.muted", KEY),
    ),
    el("div.columns", shown.map((group) => panel(group, metric))),
    more,
    metric.followed && changeTable(tracks.flatMap(changesOf), metric),
  ];
}

/** @param {Track[]} tracks */
function problemsOf(tracks) {
  const measured = tracks.filter((track) => track.latest);
  return groupBy(measured, ({ sweep, id, case: c }) => [sweep, c?.problem ?? id])
    .flatMap((group) => group.length > MOST_LINES ? groupBy(group, (t) => t.case?.knobs) : [group]);
}

/** @param {Track[]} tracks @param {Metric} metric */
function panel(tracks, metric) {
  const title = tracks[0].case?.title ?? tracks[0].id;
  const subtitle = describe(tracks, metric);
  const load = async () => {
    const points = (await Promise.all(tracks.map(series))).flat();
    if (points.some((point) => !Number.isNaN(point.figures[metric.name]))) {
      return timeline(points, metric, title, subtitle);
    }
    return `Nothing to plot: ${unique(points.map((p) => p.reason ?? absence(p))).join("; ")}`;
  };
  return card(title, subtitle, chart(load));
}

/** @param {Track[]} tracks @param {Metric} metric */
function describe(tracks, metric) {
  const [track] = tracks;
  const { better, unit } = metricFor(metric, track);
  const own = tracks.filter(({ is_peer }) => !is_peer);
  const noise = Math.max(...(own.length ? own : tracks).map((each) => noiseOf(metric, each)));
  const counted = metric === BANDWIDTH
    ? tracks.flatMap(({ latest }) => latest ?? []).filter(isTimed)
    : [];
  const sources = groupBy(counted, (point) => point.bytes_source).map((group) => {
    const impls = unique(group.map((point) => point.case?.impl)).join(", ");
    return `bytes: ${group[0].bytes_source} (${impls})`;
  });
  return dotted(
    track.case && dotted(track.sweep, describeBatch(track.case)),
    better ? `${better} is better` : `direction unknown for the unit "${unit}"`,
    `noise ${noiseText(noise)}`,
    !tracks.some(({ is_current }) => is_current) && "no longer measured",
    ...sources,
  );
}

/** @param {Change[]} changes @param {Metric} metric */
function changeTable(changes, metric) {
  const rows = changes.toSorted((a, b) =>
    b.end.index - a.end.index || changeSize(b) - changeSize(a)
  );
  const table = dataTable("change-points", changeColumns(metric), rows, { limit: 10 });
  return card(
    "Change points",
    "Newest first",
    rows.length ? table : el("p.nothing", "None found."),
  );
}

/** @type {View} */
export default { title: "History", render };

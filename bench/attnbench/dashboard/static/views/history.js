// One chart a problem, across commits, with a line for each implementation.
import { groupBy, rankedBy, unique } from "dashboard/collections.js";
import { metricSwitch, paged } from "dashboard/controls.js";
import { series } from "dashboard/data.js";
import { card, el } from "dashboard/dom.js";
import { describeBatch, dotted, times } from "dashboard/format.js";
import { changeColumns, changeSize, readingOf } from "dashboard/incidents.js";
import {
  absence,
  BANDWIDTH,
  chosenMetric,
  isTimed,
  metricFor,
  noiseOf,
} from "dashboard/metrics.js";
import { address, setting } from "dashboard/state.js";
import { dataTable } from "dashboard/table.js";
import { timeline } from "dashboard/timeline.js";

const CHARTS_A_PAGE = 4;
const MOST_LINES = 8;
const KEY =
  "▲▼ change point, hollow if unconfirmed · band: middle half of the samples · drag to zoom";

/** @param {Scene} scene */
async function render({ tracks }) {
  const metric = chosenMetric(tracks);
  const at = setting("at"); // narrows the view to the changes of one commit, or to creep
  /** @param {Change} change */
  const isAt = ({ kind, commit }) =>
    !at || (kind === "step" ? commit.hash.startsWith(at) : at === kind);
  /** @param {Track} track */
  const changesOf = (track) =>
    track.changes.filter((each) => readingOf(each, metric) && isAt(each));

  const groups = problemsOf(tracks).filter((group) => !at || group.flatMap(changesOf).length > 0);
  const ranked = rankedBy(groups, (group) => {
    const changes = group.flatMap(changesOf);
    const failing = group.filter(({ failures }) => failures.some(({ open }) => open));
    return [
      failing.some((track) => !track.is_peer),
      largest(changes.filter((change) => change.is_regression)),
      largest(changes.filter(({ open, worse, track }) => open && worse && !track.is_peer)),
      group.some(({ latest }) => (latest?.figures[metric.name] ?? NaN) >= 0),
      group.some(({ recent }) => recent?.commits.length === 2),
      failing.length > 0,
      Math.min(group.filter((track) => track.is_current).length, 5),
      largest(changes),
    ];
  });
  const { shown, more } = paged(ranked, CHARTS_A_PAGE, "chart");
  return [
    el(
      "div.toolbar",
      metricSwitch(tracks),
      at && el("a.button", { href: address({ at: null }) }, `Only changes at: ${at} ✕`),
      el("p.muted", KEY),
    ),
    el("div.columns", await Promise.all(shown.map((group) => panel(group, metric)))),
    more,
    metric.followed && changeTable(tracks.flatMap(changesOf), metric),
  ];
}

/** @param {Change[]} changes */
const largest = (changes) => Math.max(0, ...changes.map(changeSize));

/** @param {Track[]} tracks */
function problemsOf(tracks) {
  const measured = tracks.filter((track) => track.latest);
  return groupBy(measured, ({ sweep, id, case: c }) => [sweep, c?.problem ?? id])
    .flatMap((group) => group.length > MOST_LINES ? groupBy(group, (t) => t.case?.knobs) : [group]);
}

/** @param {Track[]} tracks @param {Metric} metric */
async function panel(tracks, metric) {
  const points = (await Promise.all(tracks.map(series))).flat();
  const title = tracks[0].case?.title ?? tracks[0].id;
  const subtitle = describe(tracks, metric, points);
  if (points.every((point) => Number.isNaN(point.figures[metric.name]))) {
    const why = unique(points.map((point) => point.reason ?? absence(point))).join("; ");
    return card(title, subtitle, el("p.nothing", `Nothing to plot: ${why}`));
  }
  return card(title, subtitle, timeline(points, metric, title, subtitle));
}

/** @param {Track[]} tracks @param {Metric} metric @param {Point[]} points */
function describe(tracks, metric, points) {
  const [track] = tracks;
  const { better, unit } = metricFor(metric, track);
  const own = tracks.filter(({ is_peer }) => !is_peer);
  const noise = Math.max(...(own.length ? own : tracks).map((each) => noiseOf(metric, each).ratio));
  const counted = metric === BANDWIDTH ? points.filter(isTimed) : [];
  const sources = groupBy(counted, (point) => point.bytes_source).map((group) => {
    const impls = unique(group.map((point) => point.case?.impl)).join(", ");
    return `bytes: ${group[0].bytes_source} (${impls})`;
  });
  return dotted(
    track.case && dotted(track.sweep, describeBatch(track.case)),
    better ? `${better} is better` : `direction unknown for the unit "${unit}"`,
    `changes under ${times(noise)} may be noise`,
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

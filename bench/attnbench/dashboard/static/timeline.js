// A chart across commits: lines, their bands, change points, failures and new environments.
import { chart } from "dashboard/chart/chart.js";
import { groupBy } from "dashboard/collections.js";
import { pointSheet } from "dashboard/csv.js";
import { day, setupChanges } from "dashboard/format.js";
import { changeTone, notesOn, readingOf } from "dashboard/incidents.js";
import { band, describePoint, metricFor, show } from "dashboard/metrics.js";
import { variants } from "dashboard/palette.js";

const MOST_MARKERS = 60; // more would hide the line
const MOST_LABELS = 6;

/** @param {Commit} commit */
const aboutCommit = (commit) => [`${commit.short} · ${day(commit.date)}`, commit.subject];

/** @param {Point[]} points @param {Metric} metric @param {string} title @param {string} subtitle */
export function timeline(points, metric, title, subtitle) {
  const [{ track }] = points;
  const commits = track.machine.branch;
  const { label, unit } = metricFor(metric, track);
  const lines = variants(points);
  /** @type {Series[]} */
  const series = lines.map(({ points, ...look }) => ({
    ...look,
    style: commits.length > MOST_MARKERS ? "line" : "both",
    marks: points.map((point) => ({
      x: point.commit.index,
      y: point.figures[metric.name],
      band: band(metric, point),
      failed: point.status !== "ok",
      tip: () => describePoint(metric, point, [look.name, ...aboutCommit(point.commit)]),
    })),
  }));
  for (const { points, ...look } of lines) {
    series.push({ ...look, role: "changes", style: "markers", marks: changeMarks(points, metric) });
  }
  const margin = Math.max(0.5, commits.length / 25);
  return chart({
    title: `${label}: ${title}`,
    subtitle,
    points,
    sheet: () => pointSheet(points, [metric]),
    x: {
      range: [-margin, commits.length - 1 + margin],
      ticks: commits.map(({ index, short }) => [index, short.slice(0, 7)]),
    },
    y: { title: track.case ? label : unit, unit },
    series,
    rules: upgrades(lines.map((line) => line.points)),
    hideLegend: !track.case,
    zooms: true,
    onpick({ x }) {
      const url = commits[x]?.url;
      if (url) open(url, "_blank", "noopener");
    },
  });
}

/** @param {Point[]} line @param {Metric} metric @returns {Mark[]} */
function changeMarks(line, metric) {
  const changes = line[0].track.changes.filter((change) => readingOf(change, metric));
  return changes.map((change) => {
    const { before, after, text } = readingOf(change, metric);
    const point = line.findLast((each) => each.commit === change.end && each.status === "ok");
    const color = `var(--${changeTone(change) || "muted"})`;
    const words = `${change.kind === "creep" ? "creep " : ""}${text}${change.confirmed ? "" : "?"}`;
    const isLabelled = change.cause === "code" && changes.length <= MOST_LABELS;
    return {
      x: change.end.index,
      y: point?.figures[metric.name] ?? after,
      color,
      symbol: after > before ? "up" : "down",
      size: change.cause === "code" ? 7 : 5,
      hollow: !change.confirmed,
      label: isLabelled
        ? { lines: [words], place: after > before ? "above" : "below", color }
        : undefined,
      tip: () => [words, point && show(metric, point), ...aboutCommit(change.end), notesOn(change)],
    };
  });
}

/** Where the setup differs from that of the result before. @param {Point[][]} lines */
function upgrades(lines) {
  const found = lines.flatMap((line) => {
    const measured = line.filter((point) => point.status === "ok");
    return measured.slice(1).flatMap((point, at) => {
      const before = measured[at];
      if (before.setup === point.setup || String(before.setup) === String(point.setup)) return [];
      const x = point.commit.index - (point.commit === before.commit ? 0 : 0.5);
      return [{ x, changes: setupChanges(before.setup, point.setup) }];
    });
  });
  return groupBy(found, ({ x }) => x).map(([{ x, changes }], _, all) => ({
    x,
    label: all.length > 1 ? "◆" : changes.join(", "),
    tip: ["New environment", ...changes],
  }));
}

// A chart across commits: lines, their bands, change points, failures and new environments.
import { changeText, changeTone } from "dashboard/changes.js";
import { groupBy } from "dashboard/collections.js";
import { pointSheet } from "dashboard/csv.js";
import { day, dotted, setupChanges, shorten } from "dashboard/format.js";
import { band, describePoint, metricFor } from "dashboard/metrics.js";
import { variants } from "dashboard/palette.js";
import { logAxis, quantityAxis, scatter, tip, withFailures } from "dashboard/traces.js";

const MOST_MARKERS = 60; // more would hide the line
const MOST_LABELS = 2;

/** @param {Point[]} points @param {Metric} metric @param {string} title @param {string} subtitle @returns {Figure} */
export function timeline(points, metric, title, subtitle) {
  const commits = points[0].track.machine.branch;
  return {
    title: `${metricFor(metric, points[0].track).label}: ${title}`,
    subtitle,
    points,
    sheet: () => pointSheet(points, [metric]),
    plot: () => plot(points, metric, commits),
    onpick({ x }) {
      const url = commits.find(({ short }) => short === x)?.url;
      if (url) open(url, "_blank", "noopener");
    },
  };
}

/** @param {Point[]} points @param {Metric} metric @param {Commit[]} commits */
function plot(points, metric, commits) {
  const [{ track }] = points;
  const { label, unit } = metricFor(metric, track);
  const lines = variants(points);
  const subjects = commits.map(({ short, date, subject }) =>
    tip(`${short} · ${day(date)}`, subject)
  );
  /** @param {Point} point */
  const about = (point) => `${describePoint(metric, point, [])}\n${subjects[point.commit.index]}`;
  const data = lines.flatMap((line) => {
    const mode = line.points.length > MOST_MARKERS ? "lines" : "lines+markers";
    const trace = scatter(line, mode, (p) => [p.commit.short, p.figures[metric.name]], about);
    return [...bandOf(line, metric), trace, ...changeMarks(line, metric)];
  });
  const values = points.map((point) => point.figures[metric.name]).filter(Number.isFinite);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const title = track.case ? label : unit;
  const layout = {
    showlegend: Boolean(track.case),
    xaxis: {
      type: "category",
      categoryarray: commits.map(({ short }) => short),
      nticks: 8,
      tickangle: -35,
      showgrid: false,
    },
    yaxis: least > 0 && most > 8 * least ? logAxis(title, unit, values) : {
      ...quantityAxis(title, unit),
      // A flat line gets room enough that its noise does not fill the chart.
      autorangeoptions: { include: [0.97 * least, 1.03 * most] },
    },
    shapes: upgrades(lines.map((line) => line.points)),
  };
  return withFailures({ data, layout }, lines, (point) => point.commit.short, about);
}

/** The middle half of the samples, as one outline for each unbroken run. @param {Variant<Point>} line @param {Metric} metric */
function bandOf({ name, color, points }, metric) {
  /** @type {{x: string, ends: number[]}[][]} */
  const runs = [[]];
  for (const point of points) {
    const ends = band(metric, point);
    if (ends) runs[runs.length - 1].push({ x: point.commit.short, ends });
    else runs.push([]);
  }
  const corners = runs.filter((run) => run.length > 1).flatMap((run) => [
    ...run.map(({ x, ends }) => [x, ends[0]]),
    ...run.toReversed().map(({ x, ends }) => [x, ends[1]]),
    [null, null],
  ]);
  const [x, y] = [0, 1].map((part) => corners.map((corner) => corner[part]));
  const look = { mode: "none", fill: "toself", fillcolor: `${color}38`, showlegend: false };
  return x.length ? [{ name, meta: "band", x, y, ...look }] : [];
}

/** @param {Variant<Point>} line @param {Metric} metric */
function changeMarks({ name, points }, metric) {
  const changes = points[0].track.changes.filter(({ readings }) => readings[metric.name]);
  const marks = changes.map((change) => {
    const { before, after } = change.readings[metric.name];
    const point = points.findLast((each) => each.commit === change.end && each.status === "ok");
    const rivals = changes.filter(({ worse }) => worse || !change.worse); // bad news comes first
    const creep = change.kind === "creep" ? "creep " : "";
    const words = `${creep}${changeText(change, metric)}${change.confirmed ? "" : "?"}`;
    return {
      x: change.end.short,
      y: point?.figures[metric.name] ?? after,
      text: change.cause === "code" && rivals.length <= MOST_LABELS ? words : "",
      hovertext: tip(words, change.whereabouts || change.end.subject, ...change.notes),
      textposition: after > before ? "top center" : "bottom center",
      color: `var(--${changeTone(change) || "muted"})`,
      symbol: `triangle-${after > before ? "up" : "down"}${change.confirmed ? "" : "-open"}`,
    };
  });
  if (!marks.length) return [];
  const { color, symbol, ...rest } = Object.fromEntries(
    Object.keys(marks[0]).map((key) => [key, marks.map((mark) => Reflect.get(mark, key))]),
  );
  const look = { marker: { color, symbol, size: 13 }, textfont: { color, size: 11 } };
  return [{
    name,
    meta: "changes",
    mode: "markers+text",
    showlegend: false,
    cliponaxis: false,
    ...rest,
    ...look,
  }];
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
  return groupBy(found, ({ x }) => x).map(([{ x, changes }]) => ({
    type: "line",
    x0: x,
    x1: x,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: "var(--muted)", width: 1, dash: "dot" },
    label: { text: shorten(dotted(...changes), 36), font: { size: 10, color: "var(--muted)" } },
  }));
}

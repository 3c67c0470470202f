// Bars in groups, with a colour for each implementation: the chart that attention papers print.
import { chart } from "dashboard/chart/chart.js";
import { maxBy, naturally, sortedBy } from "dashboard/collections.js";
import { qualifiers } from "dashboard/contests.js";
import { pointSheet } from "dashboard/csv.js";
import { multipleFor, threeDigits } from "dashboard/format.js";
import { describePoint } from "dashboard/metrics.js";
import { variants } from "dashboard/palette.js";

const GROUP_WIDTH = 0.84;

/**
 * @param {CasePoint[]} points one for each implementation and group @param {Metric} metric
 * @param {{title: string, names: string[], of: (point: CasePoint) => string}} groups
 * @param {string} title @param {string} subtitle
 */
export function groupedBars(points, metric, groups, title, subtitle) {
  /** @param {Point} point */
  const figure = (point) => point.figures[metric.name];
  const [scale, symbol] = multipleFor(figure(maxBy(points, (p) => figure(p) || 0)), metric.unit);
  const tuned = new Set(points.filter((p) => p.case.knobs.length).map((p) => p.case.impl));
  const byName = points.toSorted((a, b) => naturally(a.case.impl, b.case.impl));
  const lines = variants(
    sortedBy(byName, (point) => Number(point.track.is_peer)),
    ({ impl }) => (tuned.has(impl) ? `${impl}, at its best` : impl),
  );
  const width = Math.min(GROUP_WIDTH / lines.length, 0.3);
  return chart({
    title,
    subtitle,
    points,
    sheet: () => pointSheet(points, [metric]),
    x: {
      title: groups.title,
      range: [-0.5, groups.names.length - 0.5],
      ticks: [...groups.names.entries()],
    },
    y: { title: `${metric.label} (${symbol})`, log: false },
    series: lines.map(({ points, ...look }, slot) => ({
      ...look,
      style: "boxes",
      marks: points.map((point) => {
        const x = groups.names.indexOf(groups.of(point)) + (slot - (lines.length - 1) / 2) * width;
        const y = figure(point) / scale;
        const tip = () => describePoint(metric, point, [point.track.id, qualifiers(point)]);
        if (!(y > 0)) return { x, y: NaN, failed: true, tip };
        const words = `${threeDigits(y)}${point.concessions.length ? "*" : ""}`;
        const box = /** @type {Mark["box"]} */ ([x - 0.46 * width, x + 0.46 * width, 0, y]);
        return { x, y, box, label: { lines: [words], place: "above" }, tip };
      }),
    })),
  });
}

// Error against speed: what each implementation pays in one for the other.
import { chart } from "dashboard/chart/chart.js";
import { groupBy, sortedBy, unique } from "dashboard/collections.js";
import { paged } from "dashboard/controls.js";
import { pointSheet } from "dashboard/csv.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { count, dotted } from "dashboard/format.js";
import { describePoint, FLOPS, isTimed, metricNamed, show, TIME } from "dashboard/metrics.js";
import { fewVariants } from "dashboard/palette.js";
import { dataTable, metricColumn, pointColumns } from "dashboard/table.js";

const ERROR = metricNamed("error");

/** @param {Scene} scene */
function render({ points }) {
  const known = points.filter((point) => isTimed(point) && point.figures.error > 0);
  if (!known.length) {
    return emptyView(
      "No errors to show",
      "These results hold none. ",
      el("code", "asv run"),
      " records them.",
    );
  }
  // Each dtype of a shape shares its panel, since that is where error buys the most speed.
  const shapes = groupBy(
    known,
    ({ track, case: c }) => [track.sweep, c.problem.replace(`/${c.dtype}/`, "/")],
  );
  const { shown, more } = paged(
    sortedBy(shapes, (shape) => -unique(shape.map(({ case: c }) => c.impl + c.dtype)).length),
    4,
    "chart",
  );
  const columns = [...pointColumns(ERROR), ...[ERROR, TIME, FLOPS].map(metricColumn)];
  return [
    el("div.columns", shown.map(panel)),
    more,
    card(
      "Every case",
      "RMS error against float64",
      dataTable("accuracy", columns, known, { sortBy: ERROR.label }),
    ),
  ];
}

/** @param {CasePoint[]} points */
function panel(points) {
  const [{ track, case: c }] = points;
  const dtypes = unique(points.map((point) => point.case.dtype));
  const title = c.title.replace(c.dtype, dtypes.join(", "));
  const subtitle = dotted(track.sweep, count(points.length, "case"), "lower right is better");
  return card(
    title,
    subtitle,
    chart({
      title: `Error against speed: ${title}`,
      subtitle,
      points,
      sheet: () => pointSheet(points, [ERROR, FLOPS, TIME]),
      x: { title: FLOPS.label, unit: FLOPS.unit },
      y: { title: "RMS error against float64", unit: ERROR.unit, log: true },
      series: fewVariants(points).map(({ points, ...look }) => ({
        ...look,
        style: "markers",
        marks: points.map((point) => ({
          x: point.figures.flops,
          y: point.figures.error,
          size: 5.5,
          label: dtypes.length > 1 ? { lines: [point.case.dtype], place: "above" } : undefined,
          tip: () => describePoint(FLOPS, point, [`error ${show(ERROR, point)}`, point.track.id]),
        })),
      })),
    }),
  );
}

/** @type {View} */
export default { title: "Accuracy", atCommit: true, render };

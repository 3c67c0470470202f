// Time by kind of input: a kernel that is fast on N(0,1) may be slow on a trained model's scores.
import { groupedBars } from "dashboard/bars.js";
import { groupBy, sortedBy, unique } from "dashboard/collections.js";
import { entriesOf } from "dashboard/contests.js";
import { paged } from "dashboard/controls.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { describeBatch, dotted, factor } from "dashboard/format.js";
import { isTimed, TIME } from "dashboard/metrics.js";
import { dataTable, metricColumn, numberColumn, pointColumns } from "dashboard/table.js";

const NORMAL = "normal";

/** @param {CasePoint} point */
const kindOf = (point) => point.case.features.inputs ?? NORMAL;

/** @param {CasePoint[]} points */
const kindsOf = (points) => sortedBy(unique(points.map(kindOf)), (kind) => Number(kind !== NORMAL));

/** @param {Scene} scene */
function render({ points }) {
  const shapes = groupBy(points, ({ track, case: c }) => [track.sweep, c.on_any_inputs.problem])
    .filter((shape) => kindsOf(shape).length > 1 && shape.some(isTimed))
    .map(entriesOf);
  if (!shapes.length) {
    const example = el("code", "inputs: [normal, peaked, sink, outlier]");
    return emptyView(
      "One kind of input",
      "This view needs timed cases of a sweep with ",
      example,
      ".",
    );
  }
  const { shown, more } = paged(shapes, 4, "chart");
  return [el("div.columns", shown.map(panel)), more, card("Every case", null, table(shapes))];
}

/** @param {CasePoint[]} points */
function panel(points) {
  const [{ track, case: c }] = points;
  const { title } = c.on_any_inputs;
  const subtitle = dotted(track.sweep, describeBatch(c), "lower is better");
  const groups = { title: "Inputs", names: kindsOf(points), of: kindOf };
  return card(title, subtitle, groupedBars(points, TIME, groups, `By input: ${title}`, subtitle));
}

/** @param {CasePoint[][]} shapes */
function table(shapes) {
  const ratios = new Map(shapes.flatMap((shape) =>
    shape.map((point) => {
      const normal = shape.find((p) => p.case.impl === point.case.impl && kindOf(p) === NORMAL);
      return [point, point.figures.time / (normal?.figures.time ?? NaN)];
    })
  ));
  const sortBy = "Against normal inputs";
  /** @type {Column<CasePoint>[]} */
  const columns = [
    ...pointColumns(TIME),
    { title: "Inputs", value: kindOf },
    metricColumn(TIME),
    numberColumn(sortBy, (point) => ratios.get(point) ?? NaN, (ratio) => factor(ratio, TIME.words)),
  ];
  return dataTable("inputs", columns, [...ratios.keys()], { sortBy });
}

/** @type {View} */
export default { title: "Inputs", atCommit: true, render };

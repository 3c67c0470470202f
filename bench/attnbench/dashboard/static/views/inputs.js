// Time by kind of input: a kernel that is fast on N(0,1) may be slow on a trained model's scores.
import { chart } from "dashboard/chart.js";
import { groupBy, unique } from "dashboard/collections.js";
import { paged } from "dashboard/controls.js";
import { originColumns, pointSheet } from "dashboard/csv.js";
import { card, el, emptyView } from "dashboard/dom.js";
import {
  describeBatch,
  describeKnobs,
  dotted,
  multipleFor,
  threeDigits,
} from "dashboard/format.js";
import { absence, describePoint, isTimed, TIME } from "dashboard/metrics.js";
import { duelColumns, standings } from "dashboard/standings.js";
import { caseColumn, dataTable, quantityColumn } from "dashboard/table.js";
import { groupedBars, tickedAxis } from "dashboard/traces.js";

/** @param {CasePoint} point */
const kindOf = (point) => point.case.features.inputs ?? "normal";

/** @param {Scene} scene */
async function render(scene) {
  const duels = (await standings(scene, "inputs")).flatMap((each) => each.duels);
  if (!duels.length) {
    const example = el("code", "inputs: [normal, peaked, sink, outlier]");
    return emptyView(
      "One kind of input",
      "This view needs timed cases of a sweep with ",
      example,
      ".",
    );
  }
  const shapes = groupBy(
    duels,
    ({ one, other: { case: c } }) => [one.track.sweep, one.commit.index, c.problem, c.knobs],
  );
  const { shown, more } = paged(shapes, 4, "chart");
  const sortBy = "Against normal inputs";
  /** @type {Column<Duel>[]} */
  const columns = [
    ...originColumns((/** @type {Duel} */ { one }) => one),
    caseColumn(({ one }) => one, TIME),
    { title: "Inputs", value: ({ one }) => kindOf(one) },
    quantityColumn(TIME.label, TIME.unit, ({ one }) => one.figures.time),
    ...duelColumns(sortBy, (/** @type {Duel} */ duel) => duel),
  ];
  const table = dataTable("inputs", columns, duels, { sortBy });
  return [el("div.columns", shown.map(panel)), more, card("Every case", null, table)];
}

/** @param {Duel[]} duels */
function panel(duels) {
  const points = unique([...duels.map(({ other }) => other), ...duels.map(({ one }) => one)]);
  const [{ one, other: { case: c, figures } }] = duels;
  const kinds = unique(points.map(kindOf));
  const subtitle = dotted(
    one.track.sweep,
    describeBatch(c),
    describeKnobs(c.knobs),
    "lower is better",
  );
  const [scale, symbol] = multipleFor(figures.time, TIME.unit);
  const most = Math.max(...points.map((point) => point.figures.time || 0)) / scale;
  const plot = () => ({
    data: groupedBars(points, (point) => ({
      group: kinds.indexOf(kindOf(point)),
      size: point.figures.time / scale,
      text: isTimed(point) ? threeDigits(point.figures.time / scale) : absence(point),
      about: describePoint(TIME, point),
    })).map((bars) => ({ ...bars, name: bars.name.replace(", at its best", "") })),
    layout: {
      xaxis: tickedAxis("Inputs", [...kinds.entries()]),
      yaxis: {
        title: { text: `${TIME.label} (${symbol})` },
        autorangeoptions: { include: [1.12 * most] },
      },
    },
  });
  const sheet = () => pointSheet(points, [TIME]);
  return card(
    c.title,
    subtitle,
    chart({ title: `By input: ${c.title}`, subtitle, points, sheet, plot }),
  );
}

/** @type {View} */
export default { title: "Inputs", atCommit: true, render };

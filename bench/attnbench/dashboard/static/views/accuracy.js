// The trade between speed and error: of a lower precision, and of our kernel against the best peer.
import { chart } from "dashboard/chart.js";
import { geometricMean, groupBy, rankedBy } from "dashboard/collections.js";
import { exported, originColumns, sheetOf } from "dashboard/csv.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { count, dotted, factor } from "dashboard/format.js";
import { FLOPS, isTimed, metricNamed, TIME } from "dashboard/metrics.js";
import { implName, lookOf } from "dashboard/palette.js";
import { duelColumns, standings } from "dashboard/standings.js";
import { dataTable, metricColumn, numberColumn, pointColumns } from "dashboard/table.js";
import { logAxis, tip } from "dashboard/traces.js";

const ERROR = metricNamed("error");
const ROUNDING = "Error is against float64 on the same stored values, so it leaves out what " +
  "rounding the inputs costs. FP8's true error lies above its ▲.";

/** @param {Duel} duel */
const errorRatio = ({ one, other }) => one.figures.error / other.figures.error;
/** @param {number} ratio */
const timeText = (ratio) => factor(ratio, TIME.words);

/** @param {Case} shape */
const precisionOf = ({ dtype, features: { kv_dtype } }) => (kv_dtype ? `${kv_dtype} cache` : dtype);

/** Against a wider twin, an error that leaves out its rounding is only a floor. @param {Duel} duel */
const isFloor = ({ one, other }) =>
  /fp8/.test(precisionOf(one.case)) && !/fp8/.test(precisionOf(other.case));

/** @param {Duel[]} duels of one kind */
function errorText(duels) {
  const ratio = geometricMean(duels.map(errorRatio));
  const text = factor(ratio, ["less error", "more error"]);
  return !isFloor(duels[0]) ? text : ratio > 1 ? `over ${text}` : "error not known";
}

/** @param {Scene} scene */
async function render(scene) {
  const known = scene.points.filter((point) => isTimed(point) && point.figures.error > 0);
  if (!known.length) {
    const advice = ["These results hold none. ", el("code", "asv run"), " records them."];
    return emptyView("No errors to show", advice);
  }
  const shown = new Set(scene.tracks);
  const twins = (await standings(scene, "precisions")).flatMap(({ duels }) => duels);
  const rivals = (await standings(scene, "contests"))
    .flatMap(({ duels }) => groupBy(duels, ({ one }) => one.track.index).map(([best]) => best))
    .filter(({ one }) => shown.has(one.track));
  const columns = [...pointColumns(ERROR), ...[ERROR, TIME, FLOPS].map(metricColumn)];
  return [
    trade("precisions", "Each precision against bf16", ROUNDING, twins, precisionOf),
    trade("best-peer", "Ours against the best peer", "On the same problem", rivals, (c) => c.pass_),
    card(
      "Every case",
      "RMS error against float64",
      dataTable("accuracy", columns, known, { sortBy: ERROR.label, limit: 10 }),
    ),
  ];
}

/**
 * @param {string} name @param {string} title @param {string} subtitle @param {Duel[]} every
 * @param {(shape: Case) => string} kindOf
 */
function trade(name, title, subtitle, every, kindOf) {
  const duels = every.filter((duel) =>
    duel.verdict && errorRatio(duel) > 0 && errorRatio(duel) < Infinity
  );
  if (!duels.length) return null;
  /** @param {Duel[]} group */
  const speed = (group) => geometricMean(group.map(({ ratio }) => ratio));
  const groups = rankedBy(
    groupBy(duels, ({ one: { case: c } }) => [c.impl, kindOf(c)]),
    (group) => [!group[0].one.track.is_peer, -speed(group)],
  );
  /** @type {Column<Duel[]>[]} */
  const columns = [
    {
      title: "Cases",
      value: ([{ one }]) => one.case.impl,
      show: (group) => [
        implName(group[0].one.case.impl),
        el("small", dotted(kindOf(group[0].one.case), count(group.length, "case"))),
      ],
    },
    numberColumn("Mean time", speed, timeText),
    {
      title: "Mean error",
      kind: "number",
      value: (group) => geometricMean(group.map(errorRatio)),
      show: errorText,
    },
  ];
  const sheet = () => sheetOf(DUEL_COLUMNS, duels);
  const kinds = groupBy(duels, ({ one }) => kindOf(one.case)).map(([{ one }]) => kindOf(one.case));
  const plot = () => ({
    data: groups.map((group) => {
      const { case: c } = group[0].one;
      const symbol = isFloor(group[0])
        ? `arrow-up${c.features.kv_dtype ? "-open" : ""}`
        : ["circle", "square", "diamond", "cross"][kinds.indexOf(kindOf(c)) % 4];
      return {
        name: `${c.impl} ${kindOf(c)}`,
        mode: "markers",
        x: group.map(({ ratio }) => 1 / ratio),
        y: group.map(errorRatio),
        hovertext: group.map((duel) =>
          tip(
            `${timeText(duel.ratio)}, ${errorText([duel])}`,
            duel.one.track.id,
            `against ${duel.other.track.id}`,
            ...duel.one.concessions,
          )
        ),
        marker: { color: lookOf(c.impl).color, symbol, size: 9, opacity: 0.8 },
      };
    }),
    layout: {
      xaxis: logAxis("Speed-up: right is better", "×", duels.map(({ ratio }) => 1 / ratio)),
      yaxis: logAxis("Error: lower is better", "×", duels.map(errorRatio)),
      shapes: [{ x0: 1, x1: 1, yref: "paper", y0: 0, y1: 1 }, {
        xref: "paper",
        x0: 0,
        x1: 1,
        y0: 1,
        y1: 1,
      }]
        .map((ends) => ({ ...ends, type: "line", line: { color: "var(--muted)", width: 1 } })),
    },
  });
  const points = duels.flatMap(({ one, other }) => [one, other]);
  return card(
    title,
    subtitle,
    el(
      "div.columns",
      dataTable(name, columns, groups, { limit: 7, sheet }),
      chart({ title, subtitle, points, sheet, plot, height: 380 }),
    ),
  );
}

/** @type {Column<Duel>[]} */
const DUEL_COLUMNS = [
  ...originColumns((/** @type {Duel} */ { one }) => one),
  exported("Case", ({ one }) => one.track.id),
  ...duelColumns("Runtime", (/** @type {Duel} */ duel) => duel),
  exported("Error (ratio)", errorRatio),
];

/** @type {View} */
export default { title: "Accuracy", atCommit: true, render };

// Memory traffic: the model against the counters, with runtime beside it.
import { chart } from "dashboard/chart/chart.js";
import { groupBy, maxBy, sortedBy } from "dashboard/collections.js";
import { entriesOf } from "dashboard/contests.js";
import { dropdown, paged } from "dashboard/controls.js";
import { pointSheet } from "dashboard/csv.js";
import { card, el, emptyView, tile } from "dashboard/dom.js";
import {
  describeFamily,
  findFamilies,
  fitPower,
  lengthOf,
  powerText,
  steppedAxis,
} from "dashboard/families.js";
import { dotted, factor, MISSING, quantity, times, tokens, variantOf } from "dashboard/format.js";
import { BYTES_SOURCES, isTimed } from "dashboard/metrics.js";
import { lookOf, variants } from "dashboard/palette.js";
import { setting } from "dashboard/state.js";
import { dataTable, numberColumn, pointColumns, quantityColumn } from "dashboard/table.js";

/** @typedef {(point: CasePoint) => number} Reader */
/** @typedef {{label: string, unit: string, measured: Reader, model: Reader}} Level */
/** @typedef {{title: string, of: Reader, label: (size: number) => string}} Size */

/** @param {Point} point */
const isCounted = (point) => point.bytes_source === "counters";

/** @type {Level[]} */
const LEVELS = [
  {
    label: "HBM bytes",
    unit: "bytes",
    measured: (point) => (isCounted(point) ? point.bytes : NaN),
    model: (point) => point.model?.hbm_bytes ?? NaN,
  },
  {
    label: "L2 bytes",
    unit: "bytes",
    measured: (point) => point.l2_bytes ?? NaN,
    model: (point) => point.model?.requested_bytes ?? NaN,
  },
  { label: "Runtime", unit: "seconds", measured: (point) => point.figures.time, model: () => NaN },
];
const [HBM, L2, RUNTIME] = LEVELS;

/** @type {Reader} */
const executed = (point) => point.model?.executed_flops ?? NaN;
/** @type {Size} */
const LENGTH = { title: "N", of: lengthOf, label: tokens };
/** @type {Size} */
const BUDGET = {
  title: "SRAM budget M (KiB)",
  of: (point) => Number(Object.fromEntries(point.case.knobs).sram_kb),
  label: String,
};
/** @type {Column<CasePoint>[]} */
const COLUMNS = [
  quantityColumn("Runtime", RUNTIME.unit, RUNTIME.measured),
  quantityColumn("HBM counted", "bytes", HBM.measured),
  quantityColumn("HBM modelled", "bytes", HBM.model),
  numberColumn(
    "Miss",
    (p) => HBM.model(p) / HBM.measured(p),
    (ratio) => factor(ratio, ["too low", "too high"]),
  ),
  quantityColumn("L2 counted", "bytes", L2.measured),
  quantityColumn("Requested", "bytes", L2.model),
  numberColumn("Executed / useful FLOPs", (point) => executed(point) / point.flops, times),
];

/** @param {CasePoint[][]} groups */
const countedFirst = (groups) => sortedBy(groups, (group) => Number(!group.some(isCounted)));

/** @param {Scene} scene */
function render({ points }) {
  const onGpu = points.filter((point) => point.case.device === "cuda" && isTimed(point));
  if (!onGpu.length) {
    return emptyView(
      "No traffic to show",
      "It is modelled and counted only for cases timed on a GPU.",
    );
  }
  const known = onGpu.filter((point) => point.model || isCounted(point));
  const advice = ["Count bytes with ", el("code", "attnbench traffic"), "."];
  if (!known.length) return emptyView("No traffic to show", advice);
  const problems = countedFirst(groupBy(known, (point) => [point.track.sweep, point.case.problem]));
  const panels = [
    ...problems.flatMap(budgetLines).map((line) => () => budgetPanel(line)),
    ...countedFirst(findFamilies(known)).map((family) => () => lengthPanel(family)),
  ];
  const { shown, more } = paged(panels, 3, "panel");
  const rows = sortedBy(known, (point) => Number(!isCounted(point)));
  const table = dataTable("traffic", [...pointColumns(), ...COLUMNS], rows);
  return [
    !known.some(isCounted) && card("All of these bytes are modelled", advice),
    arithmeticPanel(problems.map(entriesOf)),
    shown.map((panel) => panel()),
    more,
    card("Model against counters", "A miss is how far the model is from the counters", table),
  ];
}

/** @param {CasePoint[]} problem */
function budgetLines(problem) {
  const budgeted = sortedBy(problem.filter((point) => BUDGET.of(point) > 0), BUDGET.of);
  return groupBy(
    budgeted,
    ({ case: c }) => [c.impl, c.knobs.filter(([name]) => name !== "sram_kb")],
  )
    .filter((line) => line.length > 1);
}

/** @param {CasePoint[]} line */
function budgetPanel(line) {
  const powers = LEVELS.map(({ label, measured, model }) => {
    const isMeasured = line.every(measured);
    const power = fitPower(line.map(BUDGET.of), line.map(isMeasured ? measured : model));
    const figure = Number.isNaN(power) ? MISSING : ["M", el("sup", powerText(power))];
    return tile(`${label}, fitted`, figure, isMeasured ? "measured" : "modelled");
  });
  const title = `Against the SRAM budget: ${line[0].case.title}`;
  const curves = variants(line, (shape) => shape.impl);
  return card(
    title,
    describeFamily(line),
    charts(curves, BUDGET, title),
    el("div.tiles.small", powers),
  );
}

/** @param {CasePoint[]} family */
function lengthPanel(family) {
  const title = `Against N: ${family[0].case.family}`;
  return card(
    title,
    describeFamily(family),
    charts(variants(sortedBy(family, lengthOf)), LENGTH, title),
  );
}

/** @param {(Look & {name: string, points: CasePoint[]})[]} curves @param {Size} size @param {string} title */
function charts(curves, size, title) {
  const points = curves.flatMap((curve) => curve.points);
  const sizes = sortedBy([...new Set(points.map(size.of))], Number);
  const plots = LEVELS.map((level) => {
    /** @param {"model" | "measured"} role @param {Series["style"]} style @returns {Series[]} */
    const seriesOf = (role, style) =>
      curves.filter(({ points }) => points.some(level[role])).map(({ points, ...look }) => ({
        ...look,
        role,
        style,
        marks: points.map((point) => ({
          x: size.of(point),
          y: level[role](point),
          tip: () => [
            `${look.name}: ${quantity(level[role](point), level.unit)}, ${role}`,
            point.track.id,
          ],
        })),
      }));
    const series = [
      ...seriesOf("model", "line"),
      ...seriesOf("measured", level === RUNTIME ? "both" : "markers"),
    ];
    if (!series.length) return el("p.nothing", `No ${level.label} were counted or modelled.`);
    return chart({
      title: `${level.label}. ${title}`,
      subtitle: dotted(
        describeFamily(points),
        level !== RUNTIME && "lines are modelled, markers counted",
      ),
      points,
      sheet: () => pointSheet(points, [], COLUMNS),
      x: steppedAxis(size.title, sizes, size.label),
      y: { title: level.label, unit: level.unit, log: true },
      series,
    });
  });
  const key =
    "Lines of bytes are the model: what must cross HBM, and what tiles request from L2. " +
    "Markers are measured.";
  const lacksTiles = points.some((point) => HBM.model(point) && !L2.model(point));
  const caption = [
    key,
    lacksTiles && " Results that hold no tile sizes have no modelled L2 bytes.",
  ];
  return [el("div.thirds", plots), el("p.caption.muted", caption)];
}

/** One problem's implementations side by side. Recomputation shows in training, so that leads. @param {CasePoint[][]} problems */
function arithmeticPanel(problems) {
  /** @param {CasePoint[]} problem */
  const nameOf = ([{ track, case: c }]) => `${track.sweep}/${c.problem}`;
  const rivals = problems.filter((problem) => problem.length > 1);
  if (!rivals.length) return null;
  /** @param {CasePoint[]} problem */
  const interest = (problem) =>
    16 * Number(problem.filter(executed).length > 1) + 8 * Number(problem.some(isCounted)) +
    4 * Number(problem[0].case.pass_ === "both") +
    2 * Number(problem.some((point) => point.case.impl === "naive")) - 1 / lengthOf(problem[0]);
  const points = rivals.find((one) => nameOf(one) === setting("problem")) ??
    maxBy(rivals, interest);
  const options = rivals.map((problem) => [nameOf(problem), nameOf(problem)]);
  return card(
    "Arithmetic, traffic and time",
    "Executed FLOPs are modelled, and include recomputed and masked products. The dotted line is " +
      "the useful count that TFLOP/s are quoted in.",
    el("div.toolbar.sides.caption", dropdown("problem", "Problem", options, nameOf(points))),
    el(
      "div.thirds",
      points.some(executed) &&
        bars("Executed FLOPs", "FLOP", points, executed, () => "modelled", points[0].flops),
      bars(
        HBM.label,
        HBM.unit,
        points,
        (point) => point.bytes,
        (p) => BYTES_SOURCES[p.bytes_source],
      ),
      bars(RUNTIME.label, RUNTIME.unit, points, RUNTIME.measured, () => "measured"),
    ),
  );
}

/**
 * @param {string} label @param {string} unit @param {CasePoint[]} points @param {Reader} of
 * @param {(point: Point) => string} source @param {number} [rule]
 */
function bars(label, unit, points, of, source, rule) {
  /** @type {Mark[]} */
  const marks = points.map((point, y) => {
    const why = point.model ? "its tile sizes were not recorded" : "no model";
    const [x, words] = of(point) ? [of(point), quantity(of(point), unit)] : [0, why];
    return {
      ...lookOf(point.case.impl),
      x,
      y,
      box: [0, x, y - 0.35, y + 0.35],
      label: { lines: [words], place: "after" },
      tip: () => [words, point.track.id, source(point)],
    };
  });
  const most = Math.max(rule ?? 0, ...marks.map(({ x }) => x));
  return chart({
    title: `${label}: ${points[0].case.title}`,
    subtitle: dotted(describeFamily(points), ...new Set(points.map(source))),
    points,
    sheet: () => pointSheet(points, [], [quantityColumn(label, unit, of)]),
    height: 36 * points.length,
    x: { title: label, unit, log: false, range: [0, 1.35 * most] },
    y: {
      range: [points.length - 0.5, -0.5],
      ticks: points.map((p, at) => [at, variantOf(p.case)]),
    },
    series: [{ ...lookOf(), name: "", style: "boxes", marks }],
    rules: rule ? [{ x: rule, color: "var(--text)" }] : [],
  });
}

/** @type {View} */
export default { title: "Traffic", atCommit: true, render };

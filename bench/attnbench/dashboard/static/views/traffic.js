// Memory traffic: the model against the counters, with runtime beside it.
import { chart } from "dashboard/chart.js";
import { groupBy, maxBy, sortedBy } from "dashboard/collections.js";
import { dropdown, paged } from "dashboard/controls.js";
import { pointSheet } from "dashboard/csv.js";
import { card, el, emptyView, tile } from "dashboard/dom.js";
import { describeFamily, findFamilies, fitPower, lengthOf, powerText } from "dashboard/families.js";
import { dotted, factor, MISSING, quantity, times, tokens, variantOf } from "dashboard/format.js";
import { BYTES_SOURCES, isTimed } from "dashboard/metrics.js";
import { lookOf, variants } from "dashboard/palette.js";
import { standings } from "dashboard/standings.js";
import { setting } from "dashboard/state.js";
import { dataTable, numberColumn, pointColumns, quantityColumn } from "dashboard/table.js";
import { logAxis, quantityAxis, rowAxis, scatter, tickedAxis, tip } from "dashboard/traces.js";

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
async function render(scene) {
  const { points } = scene;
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
  const wanted = new Set(known.map(({ track }) => track));
  const contests = (await standings(scene, "contests")).map(({ points, sweep }) =>
    points.filter((point) =>
      wanted.has(point.track) && point.track.sweep === sweep && isTimed(point)
    )
  );
  const { shown, more } = paged(panels, 3, "panel");
  const rows = sortedBy(known, (point) => Number(!isCounted(point)));
  const table = dataTable("traffic", [...pointColumns(), ...COLUMNS], rows);
  return [
    !known.some(isCounted) && card("All of these bytes are modelled", advice),
    arithmeticPanel(contests),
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

/** @param {Variant<CasePoint>[]} curves @param {Size} size @param {string} title */
function charts(curves, size, title) {
  const points = curves.flatMap((curve) => curve.points);
  const sizes = sortedBy([...new Set(points.map(size.of))], Number);
  const plots = LEVELS.map((level) => {
    /** @param {"model" | "measured"} role @param {string} mode */
    const tracesOf = (role, mode) =>
      curves.filter(({ points }) => points.some(level[role])).map((curve) => {
        /** @param {CasePoint} point */
        const about = (point) =>
          tip(
            `${curve.name}: ${quantity(level[role](point), level.unit)}, ${role}`,
            point.track.id,
          );
        const showlegend = role === "measured" || !curve.points.some(level.measured);
        return {
          ...scatter(curve, mode, (p) => [size.of(p), level[role](p)], about),
          meta: role,
          showlegend,
        };
      });
    const data = [
      ...tracesOf("model", "lines"),
      ...tracesOf("measured", level === RUNTIME ? "lines+markers" : "markers"),
    ];
    if (!data.length) return el("p.nothing", `No ${level.label} were counted or modelled.`);
    return chart({
      title: `${level.label}. ${title}`,
      subtitle: dotted(
        describeFamily(points),
        level !== RUNTIME && "lines are modelled, markers counted",
      ),
      points,
      sheet: () => pointSheet(points, [], COLUMNS),
      plot: () => ({
        data,
        layout: {
          xaxis: tickedAxis(size.title, sizes.map((each) => [each, size.label(each)]), true),
          yaxis: logAxis(level.label, level.unit, data.flatMap(({ y }) => y)),
        },
      }),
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
  const text = points.map((point) => {
    const why = point.model ? "its tile sizes were not recorded" : "no model";
    return of(point) ? quantity(of(point), unit) : why;
  });
  const x = points.map((point) => of(point) || 0);
  const trace = {
    type: "bar",
    name: label,
    orientation: "h",
    x,
    text,
    textposition: "outside",
    hovertext: points.map((point, at) => tip(text[at], point.track.id, source(point))),
    marker: { color: points.map((point) => lookOf(point.case.impl).color) },
  };
  const line = { color: "var(--text)", width: 1, dash: "dot" };
  const layout = {
    showlegend: false,
    xaxis: {
      ...quantityAxis(label, unit),
      nticks: 4,
      autorangeoptions: { include: [1.45 * Math.max(rule ?? 0, ...x)] },
    },
    yaxis: rowAxis(points.map((point) => variantOf(point.case))),
    shapes: rule ? [{ type: "line", x0: rule, x1: rule, yref: "paper", y0: 0, y1: 1, line }] : [],
  };
  return chart({
    title: `${label}: ${points[0].case.title}`,
    subtitle: dotted(describeFamily(points), ...new Set(points.map(source))),
    points,
    sheet: () => pointSheet(points, [], [quantityColumn(label, unit, of)]),
    height: 60 + 36 * points.length,
    plot: () => ({ data: [trace], layout }),
  });
}

/** @type {View} */
export default { title: "Traffic", atCommit: true, render };

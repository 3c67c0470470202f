// Time, memory and bandwidth against N, with the power of N that each follows.
import { chart } from "dashboard/chart.js";
import { groupBy, sortedBy, unique } from "dashboard/collections.js";
import { paged } from "dashboard/controls.js";
import { exported, pointSheet } from "dashboard/csv.js";
import { isOld } from "dashboard/data.js";
import { badge, card, el, emptyView } from "dashboard/dom.js";
import {
  describeFamily,
  findFamilies,
  fitPower,
  hasOneBatch,
  LEAST_SPAN,
  lengthOf,
  lengths,
  powerText,
} from "dashboard/families.js";
import { dotted, tokens } from "dashboard/format.js";
import { BANDWIDTH, describePoint, metricNamed, TIME } from "dashboard/metrics.js";
import { variants } from "dashboard/palette.js";
import { dataTable } from "dashboard/table.js";
import { logAxis, scatter, tickedAxis, withFailures } from "dashboard/traces.js";

const FITTED = [TIME, metricNamed("memory")];

/** @typedef {Variant<CasePoint>} Curve */

/** @param {Scene} scene */
function render({ points }) {
  const families = sortedBy(findFamilies(points), (family) => Number(family.some(isOld)));
  if (!families.length) {
    return emptyView(
      "Nothing to scale",
      "This view needs a sweep with two or more values of seq_len.",
    );
  }
  const { shown, more } = paged(families, 2, "problem");
  return [shown.map(panel), more];
}

/** Over the larger half of N, as launch overhead flattens the rest. @param {Curve} curve @param {Metric} metric */
function fit({ points }, metric) {
  const usable = points.filter((point) => point.figures[metric.name] > 0);
  const sizes = usable.map(lengthOf);
  const last = sizes[sizes.length - 1];
  const farEnough = sizes.findLastIndex((size) => LEAST_SPAN * size <= last);
  const first = Math.max(0, Math.min(Math.floor(sizes.length / 2), sizes.length - 3, farEnough));
  const figures = usable.map((point) => point.figures[metric.name]);
  const exponent = fitPower(sizes.slice(first), figures.slice(first));
  return { exponent, range: sizes.length > 1 ? `${tokens(sizes[first])} to ${tokens(last)}` : "" };
}

/** @param {CasePoint[]} family */
function panel(family) {
  const curves = variants(sortedBy(family, lengthOf));
  const title = family[0].case.family;
  const shrinks = !hasOneBatch(family) &&
    "the batch shrinks as N grows, so each exponent is 1 less";
  const subtitle = dotted(describeFamily(family), shrinks);
  const charts = [...FITTED, BANDWIDTH].map((metric) => plot(curves, metric, title, subtitle));
  return card(title, subtitle, el("div.thirds", charts), exponentTable(curves));
}

/** @param {Curve[]} curves @param {Metric} metric @param {string} title @param {string} subtitle */
function plot(curves, metric, title, subtitle) {
  const points = curves.flatMap((curve) => curve.points);
  if (!points.some((point) => point.figures[metric.name] > 0)) {
    return el("p.nothing", `${metric.label} was not measured.`);
  }
  return chart({
    title: `${metric.label} against N: ${title}`,
    subtitle,
    points,
    sheet: () => pointSheet(points, [metric]),
    plot() {
      /** @param {CasePoint} point */
      const about = (point) => describePoint(metric, point);
      const data = curves.map((curve) =>
        scatter(curve, "lines+markers", (p) => [lengthOf(p), p.figures[metric.name]], about)
      );
      const layout = {
        xaxis: tickedAxis("N", lengths(points).map((n) => [n, tokens(n)]), true),
        yaxis: logAxis(metric.label, metric.unit, data.flatMap(({ y }) => y)),
      };
      return withFailures({ data, layout }, curves, lengthOf, about);
    },
  });
}

/** @param {Curve} curve */
function gaps({ points }) {
  return groupBy(points.filter(({ status }) => status !== "ok"), ({ status }) => status)
    .map((own) =>
      badge(
        `${own[0].status} at N=${lengths(own).map(tokens).join(", ")}`,
        own[0].is_fault ? "bad" : "",
      )
    );
}

/** @param {Curve[]} curves */
function exponentTable(curves) {
  /** @param {Metric} metric @returns {Column<Curve>} */
  const exponentColumn = (metric) => ({
    title: `${metric.label} grows as`,
    kind: "number",
    value: (curve) => fit(curve, metric).exponent,
    show(curve) {
      const { exponent, range } = fit(curve, metric);
      if (Number.isNaN(exponent)) return range && el("span.muted", `${range} is too narrow to fit`);
      return [el("b", "N", el("sup", powerText(exponent))), el("span.muted", ` over ${range}`)];
    },
  });
  /** @type {Column<Curve>[]} */
  const columns = [
    {
      title: "Implementation",
      kind: "wide",
      value: ({ name }) => name,
      show: ({ name, color, points }) => [
        el("span.swatch", { style: `background:${color}` }),
        name,
        unique(points.flatMap((p) => p.concessions)).map((each) => [" ", badge(each, "unsure")]),
      ],
    },
    ...FITTED.map(exponentColumn),
    { title: "No result", value: (curve) => gaps(curve).length, show: gaps },
    {
      title: "Bytes from",
      value: ({ points }) => unique(points.map((p) => p.bytes_source)).join(", "),
    },
  ];
  /** @param {CasePoint} point */
  const curveOf = (
    point,
  ) => /** @type {Curve} */ (curves.find(({ points }) => points.includes(point)));
  const sheet = () =>
    pointSheet(
      curves.flatMap(({ points }) => points),
      FITTED,
      FITTED.flatMap((metric) => [
        exported(`${metric.label} grows as (power of N)`, (p) => fit(curveOf(p), metric).exponent),
        exported(`${metric.label} fitted over`, (p) => fit(curveOf(p), metric).range),
      ]),
    );
  return dataTable("scaling", columns, curves, { sheet });
}

/** @type {View} */
export default { title: "Scaling", atCommit: true, render };

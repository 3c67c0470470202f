// A figure as SVG: its legend, its axes and, between them, its marks.
import { drawLabel, drawSeries, legible } from "dashboard/chart/marks.js";
import { scaleOf } from "dashboard/chart/scales.js";
import { fitted, FONT, marker, stroke, text, widthOf } from "dashboard/chart/shapes.js";
import { groupBy } from "dashboard/collections.js";
import { svg } from "dashboard/dom.js";

const ROW = 18; // pixels for a line of text
const MIDDLE = { "text-anchor": "middle" };

/** @typedef {{width: number, hidden: Set<string>, zoom?: [number, number]}} Viewpoint */
/** @typedef {{left: number, right: number, top: number, bottom: number}} Area */
/** @typedef {import("dashboard/chart/scales.js").Scale} Scale */

/** @param {Figure} figure @param {Viewpoint} viewpoint */
export function drawFigure(figure, { width, hidden, zoom }) {
  const series = figure.series.filter(({ name }) => !hidden.has(name)).map((each) => ({
    ...each,
    marks: each.marks.filter(({ x }) => !zoom || (x >= zoom[0] && x <= zoom[1])),
  }));
  const marks = series.flatMap((each) => each.marks);
  const hasBars = series.some(({ style }) => style === "boxes");
  const xs = marks.flatMap(({ x, box }) => box?.slice(0, 2) ?? x);
  const ys = marks.flatMap(({ y, box, band }) => box?.slice(2) ?? [y, ...(band ?? [])]);
  const x = scaleOf({ ...figure.x, range: zoom ?? figure.x.range }, xs, hasBars);
  const y = scaleOf(figure.y, ys, hasBars);

  const rules = figure.rules ?? [];
  const legend = drawLegend(figure.hideLegend ? [] : figure.series, width, hidden);
  const failing = series.filter((each) => each.marks.some(({ failed }) => failed));
  const lane = failing.length ? 10 + Math.min(failing.length, 4) * 10 : 0;
  const labels = [...y.ticks.map(([, label]) => label), lane ? "no result" : ""];
  const labelWidth = Math.min(Math.max(...labels.map(widthOf)), 0.42 * width);
  const top = legend.height + (rules.some(({ label }) => label) ? ROW : 0) + 12;
  const area = {
    left: (figure.y.title ? ROW + 4 : 0) + labelWidth + 10,
    right: width - 16,
    top,
    bottom: top + (figure.height ?? 250),
  };
  /** @param {number} value */
  const toX = (value) => area.left + x.position(value) * (area.right - area.left);
  /** @param {number} value */
  const toY = (value) => {
    const at = y.position(value);
    return Number.isFinite(at) ? area.bottom - at * (area.bottom - area.top) : NaN;
  };

  // Failures lie under the plot and apart from it, so that none is read as a low figure.
  const spots = series.map((each) =>
    each.marks.map((mark) => {
      const [x0, x1, y0, y1] = mark.box ?? [mark.x, mark.x, mark.y, mark.y];
      const inLane = area.bottom + 12 + (failing.indexOf(each) % 4) * 10;
      const [one, other] = mark.failed ? [inLane, inLane] : [toY(y0), toY(y1)];
      const [top, bottom] = [Math.min(one, other), Math.max(one, other)];
      return { mark, left: toX(x0), right: toX(x1), top, bottom };
    })
  );
  const shownRules = rules.filter((rule) => toX(rule.x) >= area.left && toX(rule.x) <= area.right);
  const ruleSpots = shownRules.map(({ x, tip = [] }) => {
    const mark = { x, y: NaN, tip: () => tip };
    return { mark, left: toX(x), right: toX(x), top: top - ROW, bottom: top };
  });
  const height = area.bottom + lane + ROW + (figure.x.title ? ROW : 0) + 8;
  const picture = svg(
    "svg",
    { width, height, "font-family": FONT, "font-size": 12, fill: "var(--muted)" },
    legend.entries,
    drawYAxis(figure.y, y, area, toY, labelWidth),
    drawXAxis(figure.x, x, { ...area, bottom: area.bottom + lane }, toX),
    lane && text("no result", area.left - 8, area.bottom + 2 + lane / 2, { "text-anchor": "end" }),
    series.map((each, at) => drawSeries(each, spots[at], toY)),
    shownRules.map((rule) => drawRule(rule, toX(rule.x), area)),
    legible(spots.flat()).map((spot) => drawLabel(spot, width)),
  );
  /** @param {number} pixel */
  const xAt = (pixel) => x.valueAt((pixel - area.left) / (area.right - area.left));
  return { picture, height, spots: [...spots.flat(), ...ruleSpots], xAt };
}

/** @param {Series[]} series @param {number} width @param {Set<string>} hidden */
function drawLegend(series, width, hidden) {
  let [x, y] = [0, ROW / 2];
  const named = series.filter(({ name }) => name);
  const entries = groupBy(named, ({ name }) => name).map((alike) => {
    const [first] = alike;
    const name = fitted(first.name, width - 34);
    if (x && x + widthOf(name) + 28 > width) [x, y] = [0, y + ROW];
    const styles = alike.map(({ style }) => style);
    const symbol = first.style === "boxes" ? { symbol: "square", size: 6 } : {};
    const entry = svg(
      "g",
      { class: "legend", "data-name": first.name, opacity: hidden.has(first.name) ? 0.35 : 1 },
      (styles.includes("line") || styles.includes("both")) && stroke(first, `M${x},${y}h22`),
      marker({ ...first, ...symbol }, x + 11, y),
      text(name, x + 27, y, { fill: "var(--text)" }),
    );
    x += widthOf(name) + 42;
    return entry;
  });
  return { entries, height: entries.length ? y + ROW / 2 : 0 };
}

/**
 * @param {Axis} axis @param {Scale} scale @param {Area} area
 * @param {(value: number) => number} toY @param {number} labelWidth
 */
function drawYAxis(axis, scale, { left, right, top, bottom }, toY, labelWidth) {
  const middle = (top + bottom) / 2;
  const upright = { ...MIDDLE, transform: `rotate(-90 8 ${middle})` };
  return [
    axis.title && text(fitted(axis.title, bottom - top + 30), 8, middle, upright),
    scale.ticks.map(([value, label]) => [
      !axis.ticks && svg("path", { d: `M${left},${toY(value)}H${right}`, stroke: "var(--grid)" }),
      text(fitted(label, labelWidth), left - 8, toY(value), { class: "y", "text-anchor": "end" }),
    ]),
  ];
}

/** @param {Axis} axis @param {Scale} scale @param {Area} area @param {(value: number) => number} toX */
function drawXAxis(axis, scale, { left, right, top, bottom }, toX) {
  // From the right, where the latest commit is, leaving out those that would overlap.
  let free = Infinity;
  const ticks = scale.ticks.toReversed().map(([value, label]) => {
    if (Math.min(toX(value), right) > free) return null; // spares measuring most of a long history's
    const half = widthOf(label) / 2;
    const x = Math.min(toX(value), right + 16 - half);
    if (x + half > free || x < half) return null;
    free = x - half - Math.min(half, 24);
    return [
      !axis.ticks && svg("path", { d: `M${toX(value)},${top}V${bottom}`, stroke: "var(--grid)" }),
      text(label, x, bottom + 13, { class: "x", ...MIDDLE }),
    ];
  });
  return [
    ticks,
    svg("path", { d: `M${left},${bottom}H${right}`, stroke: "var(--border)" }),
    axis.title && text(axis.title, (left + right) / 2, bottom + 14 + ROW, MIDDLE),
  ];
}

/** @param {NonNullable<Figure["rules"]>[number]} rule @param {number} x @param {Area} area */
function drawRule({ label, color = "var(--muted)" }, x, { left, right, top, bottom }) {
  const isRight = x > (left + right) / 2;
  const style = { class: "rule", fill: color, "text-anchor": isRight ? "end" : "start" };
  return [
    svg("path", { d: `M${x},${top}V${bottom}`, stroke: color, "stroke-dasharray": "2 3" }),
    label && text(fitted(label, isRight ? x : right - x), x, top - 9, style),
  ];
}

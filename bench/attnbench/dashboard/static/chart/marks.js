// A series as lines, bands, markers and boxes, once it is known where its values lie.
import { fitted, marker, pathThrough, stroke, text, widthOf } from "dashboard/chart/shapes.js";
import { sortedBy } from "dashboard/collections.js";
import { svg } from "dashboard/dom.js";

const LINE_HEIGHT = 14;
const HALO = { stroke: "var(--surface)", "stroke-width": 3, "paint-order": "stroke" };

/**
 * A mark and the pixels that it covers.
 * @typedef {{mark: Mark, left: number, right: number, top: number, bottom: number}} Spot
 */

/** @param {Series} series @param {Spot[]} spots @param {(value: number) => number} toY */
export function drawSeries(series, spots, toY) {
  const hasLine = series.style === "line" || series.style === "both";
  const runs = hasLine ? unbrokenRuns(spots) : [];
  // On a bare line, a point with no neighbour still needs a marker.
  const alone = new Set(runs.filter((run) => run.length === 1).flat());
  const marks = spots.map((spot) => {
    const { mark, left, top } = spot;
    const look = { ...series, ...mark };
    if (Number.isNaN(top)) return null;
    if (mark.failed) return marker({ ...look, symbol: "cross", size: 5 }, left, top);
    if (mark.box) return box(spot, look);
    return (series.style !== "line" || alone.has(spot)) && marker(look, left, top);
  });
  const bands = runs.map((run) => bandAround(run, toY)).join("");
  const line = runs.map((run) => pathThrough(run.map(({ left, top }) => [left, top]))).join("");
  return [
    bands && svg("path", { class: "band", d: bands, fill: series.color, opacity: 0.22 }),
    line && stroke(series, line),
    marks,
  ];
}

/** @param {Spot[]} spots */
function unbrokenRuns(spots) {
  /** @type {Spot[][]} */
  const runs = [[]];
  for (const spot of spots) {
    if (spot.mark.failed || Number.isNaN(spot.top)) runs.push([]);
    else runs[runs.length - 1].push(spot);
  }
  return runs.filter((run) => run.length);
}

/** @param {Spot[]} run @param {(value: number) => number} toY */
function bandAround(run, toY) {
  const edges = run.flatMap(({ mark: { band }, left }) => {
    const places = run.length > 1 ? [left] : [left - 3, left + 3];
    return band ? places.map((x) => [x, ...band.map(toY)]) : [];
  }).filter((edge) => edge.every(Number.isFinite));
  const back = edges.toReversed().map(([x, , high]) => [x, high]);
  return edges.length ? `${pathThrough([...edges, ...back])}Z` : "";
}

/** @param {Spot} spot @param {Look} look */
function box({ mark, left, right, top, bottom }, { color }) {
  const outline = mark.dashed &&
    { stroke: "var(--text)", "stroke-width": 2, "stroke-dasharray": "3 3" };
  const size = { width: Math.max(right - left, 1), height: Math.max(bottom - top, 1) };
  return svg("rect", { x: left, y: top, ...size, rx: 2, fill: color, ...outline });
}

/** Those with a label, less any marker's that would lie over one to its right. @param {Spot[]} spots */
export function legible(spots) {
  /** @param {Spot} spot */
  const reach = ({ mark }) => 0.46 * widthOf(mark.label?.lines.join(" ") ?? "");
  /** @param {Spot} a @param {Spot} b */
  const collide = (a, b) =>
    a.mark.label?.place === b.mark.label?.place && Math.abs(a.top - b.top) < LINE_HEIGHT - 3 &&
    Math.abs(a.left - b.left) < reach(a) + reach(b);
  /** @type {Spot[]} */
  const kept = [];
  for (const spot of sortedBy(spots.filter(({ mark }) => mark.label), ({ left }) => -left)) {
    if (spot.mark.box || !kept.some((other) => collide(spot, other))) kept.push(spot);
  }
  return spots.filter((spot) => kept.includes(spot));
}

/** @param {Spot} spot @param {number} width of the picture */
export function drawLabel({ mark: { label, box }, left, right, top, bottom }, width) {
  if (!label || Number.isNaN(top)) return null;
  const { lines, place, color = "var(--text)" } = label;
  const [x, y] = [(left + right) / 2, (top + bottom) / 2];
  const style = { class: "label", fill: color, "font-size": 11, "text-anchor": "middle" };
  if (place === "inside") {
    const first = y - (lines.length - 1) * LINE_HEIGHT / 2;
    return right - left > 28 &&
      lines.map((line, at) => text(fitted(line, right - left), x, first + at * LINE_HEIGHT, style));
  }
  const [words, outside] = [lines.join(" "), { ...style, ...HALO }];
  if (place === "after") return text(words, right + 5, y, { ...outside, "text-anchor": "start" });
  if (box && widthOf(words) > right - left) {
    const upright = { "text-anchor": "start", transform: `rotate(-90 ${x} ${top - 3})` };
    return right - left > 8 && text(words, x, top - 3, { ...style, ...upright });
  }
  const inView = Math.min(x, width - widthOf(words) / 2);
  return text(words, inView, place === "above" ? top - (box ? 8 : 15) : bottom + 15, outside);
}

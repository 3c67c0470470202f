// The pieces that charts are drawn from: text and markers.
import { upTo } from "dashboard/collections.js";
import { svg } from "dashboard/dom.js";
import { shorten } from "dashboard/format.js";

export const FONT = 'system-ui, "Segoe UI", Roboto, Helvetica, Arial, sans-serif';
const ruler = /** @type {CanvasRenderingContext2D} */ (
  document.createElement("canvas").getContext("2d")
);
ruler.font = `12px ${FONT}`;

/** @param {string} words */
export const widthOf = (words) => ruler.measureText(words).width;

/** @param {string} words @param {number} width */
export function fitted(words, width) {
  return shorten(words, Math.max(2, Math.floor(words.length * (width + 0.5) / widthOf(words))));
}

/**
 * @param {string} words @param {number} x @param {number} y the middle of the line
 * @param {import("dashboard/dom.js").Attributes} [attributes]
 */
export function text(words, x, y, attributes) {
  // XML has no way to write most control characters.
  return svg("text", { x, y, dy: "0.35em", ...attributes }, words.replace(/\p{Cc}/gu, " "));
}

/** @param {number[][]} corners */
export function pathThrough(corners) {
  return `M${corners.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join("L")}`;
}

/** Corners, the turn of the first from the top, and how far in every other one lies. @type {Record<string, number[]>} */
const POLYGONS = {
  circle: [16, 0],
  square: [4, 1 / 8],
  diamond: [4, 0],
  pentagon: [5, 0],
  hexagon: [6, 0],
  up: [3, 0],
  right: [3, 1 / 4],
  down: [3, 1 / 2],
  left: [3, 3 / 4],
  star: [10, 0, 0.5],
  sparkle: [8, 0, 0.45],
  cross: [8, 1 / 8, 0.3],
};

/** @param {Look & {size?: number, hollow?: boolean}} look @param {number} x @param {number} y */
export function marker({ symbol, color, size = 4, hollow }, x, y) {
  const [corners, turn, inner = 1] = POLYGONS[symbol];
  const outline = upTo(0, corners - 1).map((corner) => {
    const angle = 2 * Math.PI * (turn + corner / corners);
    const radius = size * (corners < 5 || inner < 1 ? 1.3 : 1) * (corner % 2 ? inner : 1);
    return [x + radius * Math.sin(angle), y - radius * Math.cos(angle)];
  });
  const paint = hollow ? { fill: "none", stroke: color, "stroke-width": 1.5 } : { fill: color };
  return svg("path", { class: "marker", d: `${pathThrough(outline)}Z`, ...paint });
}

/** @param {Look} look @param {string} d */
export function stroke({ color, dashed }, d) {
  const paint = { stroke: color, "stroke-width": dashed ? 1.6 : 2.2, "stroke-linejoin": "round" };
  return svg("path", { d, fill: "none", ...paint, "stroke-dasharray": dashed && "4 3" });
}

// One colour and one marker an implementation, on every view and in both themes. The colours are
// Okabe and Ito's and Paul Tol's, made for colour-blind readers; markers tell apart the rest.
import { groupBy, unique } from "dashboard/collections.js";
import { site } from "dashboard/data.js";
import { el } from "dashboard/dom.js";
import { variantOf } from "dashboard/format.js";

const BUILT_IN = new Map([
  ["flash", ["#0072b2", "circle"]],
  ["flash-portable", ["#56b4e9", "hexagon"]],
  ["flash-v1", ["#aa4499", "pentagon"]],
  ["naive", ["#d55e00", "square"]],
  ["sdpa", ["#e69f00", "diamond"]],
  ["sdpa-cudnn", ["#009e73", "triangle-up"]],
  ["sdpa-flash", ["#cc79a7", "triangle-down"]],
  ["sdpa-efficient", ["#999933", "triangle-left"]],
  ["sdpa-math", ["#888888", "triangle-right"]],
  ["flex", ["#44aa99", "star-diamond"]],
  ["fa2", ["#997700", "triangle-down"]],
  ["fa3", ["#bb5566", "triangle-left"]],
  ["fa4", ["#882255", "triangle-right"]],
  ["flashinfer", ["#7766cc", "star-diamond"]],
  ["fla", ["#117733", "star"]],
]);
const COLORS = ["#ee3377", "#33bbee", "#228833", "#7755cc", "#ee8866", "#667788", "#aaaa00"];
const SYMBOLS = ["star", "pentagon", "square", "circle", "triangle-up", "triangle-down"];

const OTHERS = unique(site.machines.flatMap(({ tracks }) => tracks.map((each) => each.case?.impl)))
  .filter((name) => name && !BUILT_IN.has(name))
  .sort();

/** @param {number} index @returns {Look} */
export function spareLook(index) {
  return { color: COLORS[index % COLORS.length], symbol: SYMBOLS[index % SYMBOLS.length] };
}

/** A plain asv benchmark has no implementation, and takes the first look. @returns {Look} */
export function lookOf(impl = "flash") {
  const [color, symbol] = BUILT_IN.get(impl) ?? [];
  return color ? { color, symbol } : spareLook(OTHERS.indexOf(impl));
}

/**
 * The points of each implementation and setting of its knobs, each with a look of its own.
 * @template {Point} P @param {P[]} points @returns {Variant<P>[]}
 */
export function variants(points, nameOf = variantOf) {
  const groups = groupBy(points, (point) => point.case && nameOf(point.case));
  /** @param {P[]} group */
  const isPlain = (group) => group.some((point) => !point.case?.knobs.length);
  const taken = new Set(groups.filter(isPlain).map(([point]) => point.case?.impl));
  let spare = OTHERS.length;
  return groups.map((own) => {
    const [{ case: shape, track }] = own;
    const look = isPlain(own) || !taken.has(shape?.impl) ? lookOf(shape?.impl) : spareLook(spare++);
    taken.add(shape?.impl);
    // Dashes mark the peers, and let a line of ours show through where the two coincide.
    return { ...look, dashed: track.is_peer, name: shape ? nameOf(shape) : track.id, points: own };
  });
}

/** As `variants`, unless a legend could not hold them all. @param {CasePoint[]} points */
export function fewVariants(points) {
  const all = variants(points);
  return all.length <= 12 ? all : variants(points, (shape) => shape.impl);
}

/** @param {string} impl */
export const swatch = (impl) => el("span.swatch", { style: `background:${lookOf(impl).color}` });

/** @param {string} impl */
export const implName = (impl) => el("span.impl", swatch(impl), impl);

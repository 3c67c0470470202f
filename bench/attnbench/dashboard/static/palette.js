// One colour and one marker an implementation, on every view and in both themes. The colours are
// Okabe and Ito's and Paul Tol's, made for colour-blind readers; markers tell apart the rest.
"use strict";

const BUILT_IN_LOOKS = new Map([
  ["flash", ["#0072b2", "circle"]],
  ["flash-portable", ["#56b4e9", "hexagon"]],
  ["flash-v1", ["#aa4499", "pentagon"]],
  ["naive", ["#d55e00", "square"]],
  ["sdpa", ["#e69f00", "diamond"]],
  ["sdpa-cudnn", ["#009e73", "diamond-tall"]],
  ["sdpa-flash", ["#cc79a7", "diamond-wide"]],
  ["sdpa-efficient", ["#999933", "triangle-left"]],
  ["sdpa-math", ["#888888", "triangle-right"]],
  ["flex", ["#44aa99", "cross"]],
  ["fa2", ["#ddaa33", "triangle-down"]],
  ["fa3", ["#bb5566", "triangle-up"]],
  ["fa4", ["#882255", "star-triangle-up"]],
  ["flashinfer", ["#7766cc", "x"]],
]);
const OTHER_COLORS = ["#ee3377", "#33bbee", "#997700", "#6699cc", "#228833", "#ee8866"];
const OTHER_SYMBOLS = ["star", "hourglass", "bowtie", "octagon", "star-square"];

let otherNames;

/** A plain asv benchmark has no implementation, and takes the first look. */
function lookOf(impl = "flash") {
  otherNames ??= unique(site.machines.flatMap((m) => m.tracks.map((track) => track.case?.impl)))
    .filter((name) => name && !BUILT_IN_LOOKS.has(name))
    .sort();
  const pick = (choices) => choices[otherNames.indexOf(impl) % choices.length];
  const [color, symbol] = BUILT_IN_LOOKS.get(impl) ?? [pick(OTHER_COLORS), pick(OTHER_SYMBOLS)];
  return { color, symbol };
}

const swatch = (impl) => el("span.swatch", { style: `background:${lookOf(impl).color}` });
const implName = (impl) => el("span.impl", swatch(impl), impl);

// Where a case's time goes: each kernel's part of it, on both sides of a comparison.
import { chart } from "dashboard/chart.js";
import { groupBy, sum, unique } from "dashboard/collections.js";
import { dropdown } from "dashboard/controls.js";
import { exported, originColumns, sheetOf } from "dashboard/csv.js";
import { card, el } from "dashboard/dom.js";
import { dotted, factor, quantity, share, shorten } from "dashboard/format.js";
import { TIME } from "dashboard/metrics.js";
import { spareLook } from "dashboard/palette.js";
import { setting } from "dashboard/state.js";
import { dataTable } from "dashboard/table.js";
import { quantityAxis, rowAxis, tip } from "dashboard/traces.js";

const ROUNDING = 1.02; // medians do not add up exactly, even where nothing overlaps
const CALL = "Whole call";
const OVERLAP =
  "Kernels overlap, so their times add up to more than the call's and have no shares. " +
  "A kernel's time may include waiting for another. Start times are not recorded.";

/**
 * A call or one of its kernels. Those of one `lane` are drawn end to end.
 * @typedef {Partial<Kernel> & {name: string, seconds: number, point: Point, side: string,
 *   lane: string, share: number, overlaps: boolean}} Part
 */

/** @param {Point | undefined} point @param {string} side @returns {Part[]} */
function partsOf(point, side) {
  if (!point?.kernel_seconds.some(Boolean)) return [];
  const seconds = point.kernel_seconds.map(Number);
  const timed = point.kernels.map((kernel, at) => ({ ...kernel, seconds: seconds[at] || 0 }));
  // Two builds of one kernel may share its name.
  const kernels = groupBy(timed, ({ name }) => name)
    .map((alike) => ({ ...alike[0], seconds: sum(alike.map((each) => each.seconds)) }))
    .filter((kernel) => kernel.seconds > 0);
  const { time } = point.figures;
  const overlaps = sum(seconds) > time * ROUNDING;
  const parts = kernels.map((kernel, at) => ({
    ...kernel,
    point,
    side,
    overlaps,
    lane: `${side} ${overlaps ? at : "kernels"}`,
    share: overlaps ? NaN : kernel.seconds / Math.max(time, sum(seconds)),
  }));
  const call = { name: CALL, seconds: time, lane: side, share: NaN, overlaps: false };
  return [{ ...call, point, side }, ...parts];
}

/** @param {Part} part */
const shareText = (part) => (part.overlaps ? "overlaps" : part.share > 0 && share(part.share));

/** @param {{track: Track, base?: Point, head?: Point}[]} pairs the gravest first */
export function kernelShares(pairs) {
  const timed = pairs.filter(({ base, head }) =>
    [base, head].some((point) => point?.kernel_seconds.some(Boolean))
  );
  if (!timed.length) return null;
  const names = timed.map(({ track }) => `${track.sweep}/${track.id}`);
  const chosen = Math.max(0, names.indexOf(setting("kernels-of") ?? ""));
  const parts = [...partsOf(timed[chosen].base, "Base"), ...partsOf(timed[chosen].head, "Head")];
  const options = names.map((name) => [name, name]);
  return card(
    "Where the time goes",
    parts.some((part) => part.overlaps) ? OVERLAP : "Each kernel's share of the call's time",
    el("div.toolbar.sides.caption", dropdown("kernels-of", "Case", options, names[chosen])),
    bars(parts, names[chosen]),
    table(parts),
  );
}

/** @param {Part[]} parts */
function sheet(parts) {
  /** @type {Column<Part>[]} */
  const columns = [
    ...originColumns((/** @type {Part} */ part) => part.point),
    exported("Case", (part) => part.point.track.id),
    exported("Side", (part) => part.side),
    exported("Kernel", (part) => part.name),
    exported("Runtime (seconds)", (part) => part.seconds),
    exported("Share", (part) => part.share),
    exported("Overlaps", (part) => part.overlaps),
  ];
  return sheetOf(columns, parts);
}

/** @param {Part[]} parts @param {string} name */
function bars(parts, name) {
  const lanes = groupBy(parts, ({ lane }) => lane).map(([first]) => first);
  const data = groupBy(parts, (part) => part.name).map((alike, index) => {
    const words = alike.map((part) => dotted(quantity(part.seconds, TIME.unit), shareText(part)));
    return {
      type: "bar",
      name: index ? `${index}. ${shorten(alike[0].name, 40)}` : CALL,
      orientation: "h",
      y: alike.map((part) => lanes.findIndex(({ lane }) => lane === part.lane)),
      x: alike.map((part) => Math.min(part.seconds, part.point.figures.time)),
      text: alike.map((part, at) => (part.share ? share(part.share) : words[at])),
      hovertext: alike.map((part, at) => tip(words[at], part.name)),
      textposition: "inside",
      textangle: 0,
      marker: { color: index ? spareLook(index - 1).color : "#555d68" },
    };
  });
  const layout = {
    barmode: "stack",
    uniformtext: { mode: "hide", minsize: 10 },
    legend: { traceorder: "normal" },
    xaxis: quantityAxis("", TIME.unit),
    yaxis: rowAxis(lanes.map((part) => (part.name === CALL ? part.side : ""))),
  };
  return chart({
    title: "Each kernel's time",
    subtitle: dotted(name, parts.some((part) => part.overlaps) && "kernels overlap"),
    points: unique(parts.map(({ point }) => point)),
    sheet: () => sheet(parts),
    height: 60 + 30 * lanes.length + 12 * data.length,
    plot: () => ({ data, layout }),
  });
}

/** @param {Part[]} parts */
function table(parts) {
  /** @param {Part[]} alike @param {string} side */
  const on = (alike, side) => alike.find((part) => part.side === side);
  /** @param {Part[]} alike */
  const ratio = (alike) =>
    (on(alike, "Head")?.seconds ?? NaN) / (on(alike, "Base")?.seconds ?? NaN);
  const hasBothSides = on(parts, "Base") && on(parts, "Head");
  /** @param {string} side @returns {Column<Part[]>} */
  const sideColumn = (side) => ({
    title: side,
    kind: "number",
    value: (alike) => on(alike, side)?.seconds,
    show(alike) {
      const part = on(alike, side);
      const built = part?.registers && `${part.registers} registers`;
      const detail = part &&
        dotted(shareText(part), built, part.spills && `${part.spills} spills`);
      return part && [quantity(part.seconds, TIME.unit), el("small", detail)];
    },
  });
  /** @type {Column<Part[]>[]} */
  const columns = [
    {
      title: "Kernel",
      kind: "wide",
      value: ([{ name }]) => name,
      show: ([{ name }]) => el("div.reason", name),
    },
    sideColumn("Base"),
    sideColumn("Head"),
    {
      title: "Change",
      kind: "number",
      value: ratio,
      show(alike) {
        const doubt = alike.some((part) => part.overlaps) && el("small", "may include waiting");
        if (alike.length > 1) return [factor(ratio(alike), TIME.words), doubt];
        return hasBothSides && (on(alike, "Head") ? "added" : "removed");
      },
    },
  ];
  return dataTable("kernels", columns, groupBy(parts, (part) => part.name), {
    sheet: () => sheet(parts),
  });
}

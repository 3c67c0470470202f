// Where a case's time goes: each kernel's part of it, on both sides of a comparison.
import { chart } from "dashboard/chart/chart.js";
import { groupBy, sum, unique } from "dashboard/collections.js";
import { dropdown } from "dashboard/controls.js";
import { exported, originColumns, sheetOf } from "dashboard/csv.js";
import { card, el } from "dashboard/dom.js";
import { dotted, factor, quantity, share, shorten } from "dashboard/format.js";
import { TIME } from "dashboard/metrics.js";
import { spareLook } from "dashboard/palette.js";
import { setting } from "dashboard/state.js";
import { dataTable } from "dashboard/table.js";

/** @typedef {ReturnType<typeof partsOf>[number]} Part */

/** @param {Point | undefined} point @param {string} side */
function partsOf(point, side) {
  if (!point) return [];
  const seconds = point.kernel_seconds.map(Number);
  const timed = point.kernels.map((kernel, at) => ({ ...kernel, seconds: seconds[at] || 0 }));
  // Two builds of one kernel may share its name.
  const parts = groupBy(timed, ({ name }) => name)
    .map((alike) => ({ ...alike[0], seconds: sum(alike.map((each) => each.seconds)) }))
    .filter((part) => part.seconds > 0);
  return parts.map((part, at) => {
    const start = sum(parts.slice(0, at).map((each) => each.seconds));
    return { ...part, point, side, start, share: part.seconds / sum(seconds) };
  });
}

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
    "Each kernel's share of the time that a call's kernels take together",
    el("div.toolbar.sides.caption", dropdown("kernels-of", "Case", options, names[chosen])),
    stackedBars(parts, names[chosen]),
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
  ];
  return sheetOf(columns, parts);
}

/** @param {Part[]} parts @param {string} name */
function stackedBars(parts, name) {
  return chart({
    title: "Each kernel's time",
    subtitle: name,
    points: unique(parts.map(({ point }) => point)),
    sheet: () => sheet(parts),
    height: 90,
    x: { unit: TIME.unit, log: false },
    y: { range: [-0.5, 1.5], ticks: [[1, "Base"], [0, "Head"]] },
    series: groupBy(parts, (part) => part.name).map((alike, index) => ({
      ...spareLook(index),
      name: `${index + 1}. ${shorten(alike[0].name, 48)}`,
      style: "boxes",
      marks: alike.map((part) => {
        const y = Number(part.side === "Base");
        return {
          x: part.start,
          y,
          box: [part.start, part.start + part.seconds, y - 0.38, y + 0.38],
          label: { lines: [share(part.share)], place: "inside", color: "#fff" },
          tip: () => [dotted(quantity(part.seconds, TIME.unit), share(part.share)), part.name],
        };
      }),
    })),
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
        dotted(share(part.share), built, part.spills && `${part.spills} spills`);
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
        if (alike.length > 1) return factor(ratio(alike), TIME.words);
        return hasBothSides && (on(alike, "Head") ? "added" : "removed");
      },
    },
  ];
  return dataTable("kernels", columns, groupBy(parts, (part) => part.name), {
    sheet: () => sheet(parts),
  });
}

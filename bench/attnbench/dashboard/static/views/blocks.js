// Runtime over any two knobs, one heat map a problem. Every configuration has a cell.
import { chart } from "dashboard/chart/chart.js";
import { groupBy, maxBy, naturally, present, sortedBy, unique } from "dashboard/collections.js";
import { latestOfEach } from "dashboard/contests.js";
import { dropdown, paged } from "dashboard/controls.js";
import { pointSheet } from "dashboard/csv.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { describeBatch, describeKnobs, dotted, factor } from "dashboard/format.js";
import { absence, FLOPS, isTimed, show, TIME } from "dashboard/metrics.js";
import { swatch } from "dashboard/palette.js";
import { setting } from "dashboard/state.js";
import { dataTable, metricColumn, numberColumn, pointColumns } from "dashboard/table.js";

const [BEST_COLOR, WORST_COLOR] = [[8, 81, 156], [228, 238, 248]]; // the worst is twice the best

/** @typedef {{cells: CasePoint[], best?: CasePoint, standard?: CasePoint, standardCell?: CasePoint}} Grid */

/** @param {CasePoint} point @param {string | undefined} name */
const knob = (point, name) =>
  String(point.case.knobs.find(([own]) => own === name)?.[1] ?? "default");

/** Those that vary: block sizes first, and then the most varied. @param {CasePoint[]} cells */
function variedKnobs(cells) {
  /** @param {string} name */
  const values = (name) => unique(cells.map((cell) => knob(cell, name))).length;
  const names = unique(cells.flatMap((cell) => cell.case.knobs.map(([name]) => name)));
  const varied = names.filter((name) => values(name) > 1).sort(naturally);
  return sortedBy(varied, (name) => (/block|tile/i.test(name) ? -Infinity : -values(name)));
}

/** @param {CasePoint} point */
function whyNot(point) {
  const isTooLarge = /shared memory|resource|registers|\bfits?\b/i.test(point.reason ?? "");
  return isTooLarge || point.status === "out of memory" ? "does not fit" : absence(point);
}

/** @param {Scene} scene */
function render({ points, everyPoint }) {
  /** @param {CasePoint} point */
  const problemOf = ({ case: c }) => `${c.device}/${c.impl}/${c.problem}`;
  const searches = groupBy(latestOfEach(points.filter((p) => p.case.knobs.length)), problemOf)
    .filter((cells) => cells.length > 1); // a lone setting is the best of nothing
  if (!searches.length) {
    return emptyView(
      "No knobs",
      "This view needs a sweep over a kernel's knobs, such as its block sizes.",
    );
  }
  const untuned = everyPoint.filter((point) => isTimed(point) && !point.case.knobs.length);
  /** @type {Grid[]} */
  const grids = searches.map((cells) => {
    const candidates = untuned.filter((point) => problemOf(point) === problemOf(cells[0]));
    const standard = candidates.find((p) => p.track.sweep === cells[0].track.sweep) ??
      candidates[0];
    const timed = cells.filter(isTimed);
    const best = timed.length ? maxBy(timed, (cell) => -cell.figures.time) : undefined;
    return { cells, best, standard, standardCell: standard && cellOf(standard, timed) };
  });
  const names = unique(searches.flatMap(variedKnobs));
  const options = [["", "Automatic"], ...names.map((name) => [name, name])];
  const { shown, more } = paged(sortedBy(grids, ({ cells }) => -cells.length), 4, "map");
  return [
    names.length > 1 &&
    el("div.toolbar", dropdown("rows", "Rows", options), dropdown("columns", "Columns", options)),
    el("div.columns", shown.map(panel)),
    more,
    card("Every configuration", null, table(grids)),
  ];
}

/**
 * The cell that a call with no knobs ran: by what the autotuner chose, or by the kernels built.
 * @param {CasePoint} standard @param {CasePoint[]} cells
 */
function cellOf(standard, cells) {
  const autotuned = standard.kernels.map((kernel) => kernel.autotuned).join(" ").toLowerCase();
  const chosen = new Map(
    [...autotuned.matchAll(/(\w+)[:=] ?(\w+)/g)].map((found) => [found[1], found[2]]),
  );
  /** @param {CasePoint} cell */
  const wasChosen = (cell) =>
    cell.case.knobs.every(([name, value]) => chosen.get(name.toLowerCase()) === String(value));
  /** @param {CasePoint} point */
  const built = (point) => String(point.kernels.map((k) => [k.name, k.registers, k.shared_bytes]));
  const isKnown = standard.kernels.some((kernel) => kernel.shared_bytes);
  const same = cells.some(wasChosen)
    ? cells.filter(wasChosen)
    : cells.filter((cell) => isKnown && built(cell) === built(standard));
  // Two sizes may need the same resources, but seldom take the same time as well.
  const alike = same.filter((cell) =>
    same.length === 1 || Math.abs(cell.figures.time / standard.figures.time - 1) < 0.02
  );
  return alike.length === 1 ? alike[0] : undefined;
}

/** @param {CasePoint} cell @param {Grid} grid */
const marksOf = (cell, grid) =>
  present([cell === grid.best && "★ best", cell === grid.standardCell && "default"]);

/** @param {CasePoint} cell @param {Grid} grid */
const slowdown = (cell, { best }) => cell.figures.time / (best?.figures.time ?? NaN);

/** The knob along the columns, and those that share the rows. @param {CasePoint[]} cells */
function axesOf(cells) {
  const varied = variedKnobs(cells);
  const [row, column] = ["rows", "columns"].map((name) =>
    varied.find((each) => each === setting(name))
  );
  const free = varied.filter((name) => name !== row && name !== column);
  const across = column ?? free[row ? 0 : 1] ?? varied[0];
  return { across, down: unique(present([row, ...varied])).filter((name) => name !== across) };
}

/** @param {Grid} grid */
function panel(grid) {
  const { cells, standard } = grid;
  const [{ case: c }] = cells;
  const commits = unique(cells.map(({ commit }) => commit.short));
  const { across, down } = axesOf(cells);
  /** @param {CasePoint} cell */
  const rowOf = (cell) => down.map((name) => knob(cell, name)).join(", ");
  const rows = unique(cells.map(rowOf)).sort(naturally);
  const columns = unique(cells.map((cell) => knob(cell, across))).sort(naturally);
  const marks = cells.map((cell) =>
    markOf(cell, grid, columns.indexOf(knob(cell, across)), rows.indexOf(rowOf(cell)))
  );
  const title = dotted(c.impl, c.title);
  const subtitle = dotted(
    unique(cells.map(({ track }) => track.sweep)).join(", "),
    commits.length > 1 && `from different commits: ${commits.join(", ")}`,
    describeBatch(c),
    describeKnobs(c.knobs.filter(([name]) => name !== across && !down.includes(name))),
    down.length > 1 && `rows: ${down.join(", ")}`,
    standard ? `by default ${show(TIME, standard)}` : "the default was not timed",
  );
  return card(
    [swatch(c.impl), title],
    subtitle,
    chart({
      title,
      subtitle,
      points: cells,
      sheet: () =>
        pointSheet(
          cells,
          [TIME, FLOPS],
          [across, ...down].map((name) => ({ title: name, value: (cell) => knob(cell, name) })),
        ),
      height: Math.max(46 * rows.length, 90),
      x: { title: across, range: [-0.5, columns.length - 0.5], ticks: [...columns.entries()] },
      y: { title: down.join(", "), range: [-0.5, rows.length - 0.5], ticks: [...rows.entries()] },
      series: [{ name: "", color: "var(--grid)", symbol: "square", style: "boxes", marks }],
    }),
  );
}

/** @param {CasePoint} cell @param {Grid} grid @param {number} x @param {number} y @returns {Mark} */
function markOf(cell, grid, x, y) {
  /** @type {Mark} */
  const place = { x, y, box: [x - 0.485, x + 0.485, y - 0.46, y + 0.46] };
  const knobs = describeKnobs(cell.case.knobs);
  if (!isTimed(cell)) {
    const color = cell.is_fault ? "var(--bad)" : "var(--muted)";
    const tip = () => [knobs, whyNot(cell), cell.reason];
    return { ...place, label: { lines: [whyNot(cell)], place: "inside", color }, tip };
  }
  const paleness = Math.sqrt(Math.min(slowdown(cell, grid) - 1, 1));
  const color = BEST_COLOR.map((dark, at) =>
    Math.round(dark + paleness * (WORST_COLOR[at] - dark))
  );
  const lag = cell !== grid.best && factor(slowdown(cell, grid), TIME.words);
  const lines = [show(TIME, cell), dotted(lag, ...marksOf(cell, grid))];
  return {
    ...place,
    color: `rgb(${color})`,
    dashed: cell === grid.standardCell,
    label: { lines, place: "inside", color: paleness < 0.4 ? "#fff" : "#0b1a2b" },
    tip: () => [knobs, dotted(...lines), show(FLOPS, cell)],
  };
}

/** @param {Grid[]} grids */
function table(grids) {
  const gridOf = new Map(
    grids.flatMap((grid) =>
      sortedBy(grid.cells, (cell) => cell.figures.time || 1e9).map((cell) => [cell, grid])
    ),
  );
  /** @param {CasePoint} cell */
  const grid = (cell) => /** @type {Grid} */ (gridOf.get(cell));
  /** @param {CasePoint} cell */
  const note = (cell) =>
    dotted(...(isTimed(cell) ? marksOf(cell, grid(cell)) : [whyNot(cell), cell.reason]));
  /** @type {Column<CasePoint>[]} */
  const columns = [
    ...pointColumns(TIME),
    ...[TIME, FLOPS].map(metricColumn),
    numberColumn(
      "Over the best",
      (cell) => slowdown(cell, grid(cell)),
      (ratio) => factor(ratio, TIME.words),
    ),
    { title: "Note", kind: "wide", value: note },
  ];
  return dataTable("block-sizes", columns, [...gridOf.keys()], { limit: 10 });
}

/** @type {View} */
export default { title: "Block sizes", atCommit: true, render };

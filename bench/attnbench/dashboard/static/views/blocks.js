// Runtime over any two knobs, one heat map a problem. Every setting has a cell.
import { chart } from "dashboard/chart.js";
import { groupBy, naturally, present, rankedBy, sortedBy, unique } from "dashboard/collections.js";
import { dropdown, paged } from "dashboard/controls.js";
import { originColumns, pointSheet } from "dashboard/csv.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { describeBatch, describeKnobs, dotted, times } from "dashboard/format.js";
import { absence, describePoint, FLOPS, isTimed, show, TIME } from "dashboard/metrics.js";
import { swatch } from "dashboard/palette.js";
import { duelColumns, standings } from "dashboard/standings.js";
import { setting } from "dashboard/state.js";
import { caseColumn, dataTable, quantityColumn } from "dashboard/table.js";
import { rowAxis, tickedAxis } from "dashboard/traces.js";

const SHADES = [[0, "#08519c"], [1, "#e4eef8"]]; // from the best time to twice that

/** A setting, and how it stands against the best, unless it is the best. @typedef {{point: CasePoint, duel?: Duel}} Cell */

/** @param {Cell} cell @param {string | undefined} name */
const knob = ({ point }, name) =>
  String(point.case.knobs.find(([own]) => own === name)?.[1] ?? "default");

/** @param {Cell} cell */
const hasKnobs = ({ point }) => point.case.knobs.length > 0;

/** Those that vary: block sizes first, and then the most varied. @param {Cell[]} cells */
function variedKnobs(cells) {
  /** @param {string} name */
  const values = (name) => unique(cells.map((cell) => knob(cell, name))).length;
  const names = unique(cells.flatMap(({ point }) => point.case.knobs.map(([name]) => name)));
  const varied = names.filter((name) => values(name) > 1 || cells.length === 1).sort(naturally);
  return sortedBy(varied, (name) => (/block|tile/i.test(name) ? -Infinity : -values(name)));
}

/** @param {Scene} scene */
async function render(scene) {
  const wanted = new Set(scene.tracks);
  /** @type {Cell[][]} */
  const found = (await standings(scene, "searches")).map((
    { points: [best], duels },
  ) => [{ point: best }, ...duels.map((duel) => ({ point: duel.one, duel }))]);
  const searches = rankedBy(
    found.filter((cells) => cells.some((cell) => hasKnobs(cell) && wanted.has(cell.point.track))),
    (cells) => [cells[0].point.commit.index, cells.length],
  );
  if (!searches.length) {
    return emptyView(
      "No knobs",
      "This view needs a sweep over a kernel's knobs, such as its block sizes.",
    );
  }
  const names = unique(searches.flatMap((cells) => variedKnobs(cells.filter(hasKnobs))));
  const options = [["", "Automatic"], ...names.map((name) => [name, name])];
  const { shown, more } = paged(searches, 4, "map");
  return [
    names.length > 1 &&
    el("div.toolbar", dropdown("rows", "Rows", options), dropdown("columns", "Columns", options)),
    el("div.columns", shown.map(panel)),
    more,
    card("Every setting", null, dataTable("block-sizes", COLUMNS, searches.flat(), { limit: 10 })),
  ];
}

/** @param {Cell} cell */
function standing({ point, duel }) {
  if (!isTimed(point)) return absence(point);
  if (!duel) return "★ best";
  if (duel.verdict === "same") return "same";
  return `${times(duel.ratio)}${duel.verdict === "inconclusive" ? "?" : ""}`;
}

/** The knob along the columns, and those that share the rows. @param {Cell[]} cells */
function axesOf(cells) {
  const varied = variedKnobs(cells);
  const [row, column] = ["rows", "columns"].map((name) =>
    varied.find((each) => each === setting(name))
  );
  const free = varied.filter((name) => name !== row && name !== column);
  const across = column ?? free[row ? 0 : 1] ?? varied[0];
  return { across, down: unique(present([row, ...varied])).filter((name) => name !== across) };
}

/** @param {Cell[]} search the best first */
function panel(search) {
  const tuned = groupBy(search.filter(hasKnobs), ({ point }) => point.track.id).map(([one]) => one);
  const standard = search.find((cell) => !hasKnobs(cell));
  const cells = present([...tuned, standard]);
  const { case: c } = tuned[0].point;
  const { across, down } = axesOf(tuned);
  /** The default has a row of its own, at the foot. @param {Cell} cell */
  const rowOf = (cell) =>
    hasKnobs(cell) ? down.map((name) => knob(cell, name)).join(", ") : "no knobs";
  const rows = [
    ...unique(tuned.map(rowOf)).sort(naturally),
    ...(standard ? [rowOf(standard)] : []),
  ];
  const columns = unique(tuned.map((cell) => knob(cell, across))).sort(naturally);
  /** @param {Cell} cell */
  const isAcross = (cell, column = "") => !hasKnobs(cell) || knob(cell, across) === column;
  /** @param {Cell | undefined} cell */
  const paleness = (cell) =>
    cell && isTimed(cell.point) ? Math.sqrt(Math.min((cell.duel?.ratio ?? 1) - 1, 1)) : null;
  const title = dotted(c.impl, c.title);
  const subtitle = dotted(
    unique(tuned.map(({ point }) => point.track.sweep)).join(", "),
    describeBatch(c),
    describeKnobs(c.knobs.filter(([name]) => name !== across && !down.includes(name))),
    "× is the time over the best",
    !standard && "the default was not measured at this commit",
  );
  const plot = () => ({
    data: [
      {
        type: "heatmap",
        z: rows.map((row) =>
          columns.map((column) =>
            paleness(cells.find((one) => rowOf(one) === row && isAcross(one, column)))
          )
        ),
        zmin: 0,
        zmax: 1,
        colorscale: SHADES,
        showscale: false,
        ygap: 3,
      },
      {
        name: "settings",
        mode: "text",
        x: cells.map((cell) =>
          hasKnobs(cell) ? columns.indexOf(knob(cell, across)) : (columns.length - 1) / 2
        ),
        y: cells.map((cell) => rows.indexOf(rowOf(cell))),
        text: cells.map(label),
        hovertext: cells.map(({ point }) => describePoint(TIME, point)),
        textfont: { size: 11, color: cells.map((cell) => inkOn(paleness(cell), cell.point)) },
      },
    ],
    layout: {
      showlegend: false,
      xaxis: {
        ...tickedAxis(across, [...columns.entries()]),
        side: "top",
        range: [-0.5, columns.length - 0.5],
        fixedrange: true,
      },
      yaxis: rowAxis(rows, down.join(", ")),
    },
  });
  const points = cells.map(({ point }) => point);
  const sheet = () =>
    pointSheet(
      points,
      [TIME, FLOPS],
      [across, ...down].map((name) => ({ title: name, value: (point) => knob({ point }, name) })),
    );
  const height = 60 + 48 * rows.length;
  return card(
    [swatch(c.impl), title],
    subtitle,
    chart({ title, subtitle, points, sheet, plot, height }),
  );
}

/** @param {Cell} cell */
function label(cell) {
  const time = isTimed(cell.point) &&
    `${show(TIME, cell.point)}${cell.point.concessions.length ? "*" : ""}`;
  return present([dotted(!hasKnobs(cell) && "default", time), standing(cell)]).join("\n");
}

/** @param {number | null} paleness @param {Point} point */
function inkOn(paleness, point) {
  if (paleness === null) return point.is_fault ? "var(--bad)" : "var(--muted)";
  return paleness < 0.45 ? "#fff" : "#0b1a2b";
}

/** @type {Column<Cell>[]} */
const COLUMNS = [
  ...originColumns((/** @type {Cell} */ { point }) => point),
  caseColumn(({ point }) => point, TIME),
  ...[TIME, FLOPS].map(({ label, unit, name }) =>
    quantityColumn(label, unit, (/** @type {Cell} */ { point }) => point.figures[name])
  ),
  ...duelColumns("Against the best", (/** @type {Cell} */ { duel }) => duel),
  {
    title: "Note",
    kind: "wide",
    value: (cell) =>
      dotted(
        !cell.duel?.verdict && standing(cell),
        !hasKnobs(cell) && "default",
        cell.point.reason,
      ),
  },
];

/** @type {View} */
export default { title: "Block sizes", atCommit: true, render };

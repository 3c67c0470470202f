// The traces and axes that several views share, in plotly's terms.
import { groupBy, naturally, present, sortedBy, upTo } from "dashboard/collections.js";
import { quantity, shorten, wrapped } from "dashboard/format.js";
import { variants } from "dashboard/palette.js";

const SYMBOLS = {
  "seconds": "s",
  "bytes": "B",
  "joules": "J",
  "bytes/s": "B/s",
  "FLOP/s": "FLOP/s",
  "FLOP": "FLOP",
};

/** What a pointer brings up. @param {(string | Falsy)[]} lines */
export const tip = (...lines) =>
  present(lines).map((line) => wrapped(shorten(line, 300), 60)).join("\n");

/** @param {string} title @param {string} unit */
export function quantityAxis(title, unit) {
  const symbol = Object.entries(SYMBOLS).find(([name]) => name === unit)?.[1];
  const tickformat = unit === "rms" ? ".2~e" : symbol ? "~s" : "~r";
  return {
    title: { text: title },
    tickformat,
    ticksuffix: unit === "×" ? unit : symbol,
    nticks: 7,
  };
}

/**
 * Over a wide range, plotly's own ticks lose their unit between the powers of ten.
 * @param {string} title @param {string} unit @param {number[]} values
 */
export function logAxis(title, unit, values) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const [low, high] = [Math.min(...powers), Math.max(...powers)];
  const axis = { ...quantityAxis(title, unit), type: "log" };
  if (!(high - low > 0.75)) return axis;
  const tickvals = upTo(Math.floor(low), Math.ceil(high))
    .flatMap((power) => (high - low > 2.5 ? [1] : [1, 2, 5]).map((digit) => digit * 10 ** power));
  return {
    ...axis,
    ticksuffix: "",
    tickvals,
    ticktext: tickvals.map((value) => quantity(value, unit).replace(" ×", "×")),
  };
}

/** A tick at each of the places given. @param {string} title @param {[number, string][]} ticks */
export function tickedAxis(title, ticks, isLog = false) {
  const [tickvals, ticktext] = [0, 1].map((part) => ticks.map((tick) => tick[part]));
  return {
    title: { text: title },
    type: isLog ? "log" : "linear",
    tickvals,
    ticktext,
    showgrid: false,
  };
}

/** Names from the top down. @param {string[]} names */
export function rowAxis(names, title = "") {
  const rows = tickedAxis(title, [...names.entries()]);
  return { ...rows, range: [names.length - 0.5, -0.5], fixedrange: true, ticklabelstandoff: 6 };
}

/**
 * @template {Point} P @param {Variant<P>} variant @param {string} mode
 * @param {(point: P) => [x: number | string, y: number]} place @param {(point: P) => string} [about]
 */
export function scatter({ name, color, symbol, dashed, points }, mode, place, about) {
  const places = points.map(place);
  return {
    type: "scatter",
    name,
    mode,
    x: places.map(([x]) => x),
    y: places.map(([, y]) => y),
    hovertext: about && points.map(about),
    line: { color, width: dashed ? 1.5 : 2.2, dash: dashed ? "4px,3px" : "solid", simplify: true },
    marker: { color, symbol, size: 7 },
  };
}

/**
 * Adds a cross for each point that has no result. They lie under the plot and apart from it, so
 * that none is read as a low figure.
 * @template {Point} P @param {Plot} plot @param {Variant<P>[]} lines
 * @param {(point: P) => number | string} xOf @param {(point: P) => string} about @returns {Plot}
 */
export function withFailures({ data, layout }, lines, xOf, about) {
  const crosses = lines
    .map((line) => ({ ...line, symbol: "x", points: line.points.filter((p) => p.status !== "ok") }))
    .filter(({ points }) => points.length)
    .map((line, lane) => ({
      ...scatter(line, "markers", (point) => [xOf(point), lane], about),
      yaxis: "y2",
      showlegend: false,
    }));
  if (!crosses.length) return { data, layout };
  const lanes = { ...tickedAxis("", [[(crosses.length - 1) / 2, "no result"]]), fixedrange: true };
  return {
    data: [...data, ...crosses],
    layout: {
      ...layout,
      xaxis: { ...layout.xaxis, anchor: "y2" },
      yaxis: { ...layout.yaxis, domain: [0.14, 1] },
      yaxis2: { ...lanes, domain: [0, 0.1], range: [-0.7, crosses.length - 0.3] },
    },
  };
}

/**
 * Bars in groups, with a colour for each implementation: the chart that attention papers print.
 * @param {CasePoint[]} points one for each implementation and group
 * @param {(point: CasePoint) => {group: number, size: number, text: string, about: string}} barOf
 */
export function groupedBars(points, barOf, isUpright = true) {
  const tuned = groupBy(points.filter((p) => p.case.knobs.length), (p) => p.case.impl)
    .map(([point]) => point.case.impl);
  const byName = points.toSorted((a, b) => naturally(a.case.impl, b.case.impl));
  const lines = variants(
    sortedBy(byName, (point) => Number(point.track.is_peer)),
    ({ impl }) => (tuned.includes(impl) ? `${impl}, at its best` : impl),
  );
  return lines.map(({ name, color, points }) => {
    const bars = points.map(barOf);
    return {
      type: "bar",
      name,
      orientation: isUpright ? "v" : "h",
      [isUpright ? "x" : "y"]: bars.map(({ group }) => group),
      [isUpright ? "y" : "x"]: bars.map(({ size }) => size || 0),
      text: bars.map(({ text }, at) => `${text}${points[at].concessions.length ? "*" : ""}`),
      hovertext: bars.map(({ about }) => about),
      textposition: "outside",
      textangle: isUpright && points.length * lines.length > 8 ? -90 : 0,
      textfont: { size: 10 },
      constraintext: "none",
      cliponaxis: false,
      marker: { color },
    };
  });
}

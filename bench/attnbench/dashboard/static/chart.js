// A plotly chart in the page. Its zoom and its hidden series live in the address.
import { groupBy, present, unique } from "dashboard/collections.js";
import { saveCsv } from "dashboard/csv.js";
import { isOld, provenance } from "dashboard/data.js";
import { el, fill } from "dashboard/dom.js";
import { dotted, wrapped } from "dashboard/format.js";
import { afterPaint, asText, loadPlotly, prepared } from "dashboard/plotly.js";
import { pin, setting } from "dashboard/state.js";

const AXES = ["xaxis", "yaxis"];
const SAVED_WIDTH = 900;
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  typesetMath: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "autoScale2d"]],
};

/** @type {WeakMap<Element, () => Promise<Figure | string>>} */
const figures = new WeakMap();
/** @type {Element[]} */
let drawn = [];

/**
 * Its place, in which `drawCharts` draws it.
 * @param {Figure | (() => Promise<Figure | string>)} source a figure, or what loads one or says why not
 */
export function chart(source) {
  const [plot, footer] = [el("div.plot", { "aria-busy": "true" }), el("footer")];
  /** @param {Figure | string} figure */
  function furnish(figure) {
    if (typeof figure === "string") return figure;
    const name = figure.title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 100);
    plot.ariaLabel = figure.title;
    if (figure.height) plot.style.height = `${figure.height}px`;
    fill(
      footer,
      el(`span.${figure.points.some(isOld) ? "unsure" : "muted"}`, footnote(figure.points)),
      el("button.button", { onclick: () => save(plot, figure, name, "svg") }, "SVG"),
      el("button.button", { onclick: () => save(plot, figure, name, "png") }, "PNG"),
      el("button.button", { onclick: () => saveCsv(name, figure.sheet()) }, "CSV"),
    );
    return figure;
  }
  if (typeof source !== "function") furnish(source);
  figures.set(plot, async () => (typeof source === "function" ? furnish(await source()) : source));
  return el("div.chart", plot, footer);
}

/** Where its results are from, and what any of them was let off in the check. @param {Point[]} points */
function footnote(points) {
  const eased = groupBy(points.filter((p) => p.concessions.length), (p) => p.case?.impl)
    .map((own) => `${own[0].case?.impl}: ${unique(own.flatMap((p) => p.concessions)).join(", ")}`);
  return dotted(provenance(points), ...eased);
}

/** One at a time, so that the page answers meanwhile. @param {Element} root */
export async function drawCharts(root) {
  const [old, plots] = [drawn, drawn = [...root.querySelectorAll(".plot")]];
  for (const plot of plots) plot.ariaBusy = "true";
  await afterPaint();
  const loaded = loadPlotly();
  loaded.then((Plotly) => old.forEach((plot) => Plotly.purge(plot)), () => {});
  for (const plot of plots) {
    try {
      const [figure, Plotly] = await Promise.all([figures.get(plot)?.(), loaded]);
      if (drawn !== plots) return;
      if (typeof figure === "object") await draw(Plotly, plot, figure);
      else fill(plot, el("p.nothing", figure));
    } catch (error) {
      console.error(error);
      fill(plot, el("p.nothing", `This chart could not be drawn: ${error}`));
    }
    plot.ariaBusy = "false";
    await afterPaint();
  }
}

/** @param {Plain} Plotly @param {Plain} plot @param {Figure} figure */
async function draw(Plotly, plot, figure) {
  const { data, layout } = figure.plot();
  const key = digest(`${figure.title} ${figure.subtitle}`);
  const [zoom, hide] = [`zoom-${key}`, `hide-${key}`];
  const [ranges, hidden] = [zoom, hide].map((name) => setting(name)?.split("\t") ?? []);
  const whole = prepared({
    data: data.map((trace) => ({
      hoverinfo: trace.hovertext ? "text" : "skip",
      legendgroup: trace.name,
      visible: hidden.includes(trace.name) ? "legendonly" : true,
      ...trace,
    })),
    layout: { template: { layout: theme() }, ...layout },
  });
  AXES.forEach((axis, at) => {
    const range = ranges[at]?.split(",").map(parseFloat) ?? [];
    if (range.length !== 2 || !range.every(Number.isFinite)) return;
    whole.layout[axis] = { ...whole.layout[axis], range, autorange: false };
  });
  await Plotly.newPlot(plot, { ...whole, config: CONFIG });
  plot.on("plotly_relayout", () => {
    const zoomed = AXES.map((axis) => {
      const { autorange, fixedrange, range } = plot.layout[axis];
      return autorange || fixedrange
        ? ""
        : range.map((/** @type {number} */ end) => +end.toPrecision(6));
    });
    pin({ [zoom]: zoomed.some(Boolean) ? zoomed.join("\t") : null });
  });
  plot.on("plotly_restyle", () => {
    const off = data.filter((_, at) => plot.data[at].visible !== true);
    pin({ [hide]: unique(off.map(({ name }) => name)).join("\t") });
  });
  plot.on("plotly_click", (/** @type {Plain} */ { points }) => figure.onpick?.(points[0]));
}

function theme() {
  const axis = {
    automargin: true,
    gridcolor: "var(--grid)",
    linecolor: "var(--border)",
    zeroline: false,
    ticks: "",
    title: { standoff: 6, font: { size: 12 } },
  };
  return {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "var(--text)" },
    paper_bgcolor: "var(--surface)",
    plot_bgcolor: "var(--surface)",
    margin: { l: 8, r: 28, t: 8, b: 8 },
    showlegend: true,
    legend: {
      orientation: "h",
      x: 0,
      y: 1.02,
      yanchor: "bottom",
      tracegroupgap: 0,
    },
    modebar: { orientation: "v" },
    hovermode: "closest",
    hoverlabel: { bgcolor: "var(--surface)", font: { color: "var(--text)" }, align: "left" },
    // A finger that drags means to scroll.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: axis,
    yaxis: axis,
  };
}

/** A picture that stands alone, of what is shown. @param {Plain} plot @param {Figure} figure @param {string} filename @param {string} format */
async function save(plot, figure, filename, format) {
  const Plotly = await loadPlotly();
  if (!plot.data) await draw(Plotly, plot, figure);
  const lines = present([figure.subtitle, footnote(figure.points)]).map((one) => wrapped(one, 130));
  const [heading, notes] = [wrapped(figure.title, 95), lines.join("\n")];
  const top = 20 * `${heading}\n${notes}`.split("\n").length + 12;
  const title = { text: asText(heading), subtitle: { text: asText(notes) }, font: { size: 15 } };
  const layout = {
    ...structuredClone(plot.layout),
    title: { ...title, x: 0.01, y: 1, yanchor: "top", pad: { t: 24 } },
    margin: { t: top },
    legend: { y: 0, yref: "container", yanchor: "bottom" },
  };
  const data = plot.data.filter((/** @type {Plain} */ trace) => trace.visible === true);
  const size = { width: SAVED_WIDTH, height: plot.clientHeight + top + 40 };
  await Plotly.downloadImage({ data, layout }, {
    ...size,
    format,
    filename,
    scale: format === "png" ? 2 : 1,
  });
}

/** @param {string} text */
function digest(text) {
  const sum = [...text].reduce((hash, letter) => Math.imul(hash, 31) + letter.charCodeAt(0), 0);
  return (sum >>> 0).toString(36);
}

// plotly, in the page's theme. It is large, so only a view with charts loads it.
"use strict";

/** plotly reads some HTML in its labels, so all text passes through here. */
function plain(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function hover(title, ...lines) {
  const width = innerWidth < 600 ? 44 : 90;
  const rest = lines
    .flat()
    .filter(Boolean)
    .map((line) => plain(shorten(line, width)));
  return [`<b>${plain(shorten(title, width))}</b>`, ...rest].join("<br>");
}

/** A place for a chart, which `drawCharts` fills once it is in the page. */
function chart(label, traces, layout, onclick = null) {
  const node = el("div.chart", { role: "img", "aria-label": label });
  node.figure = { traces, layout, onclick };
  return node;
}

async function drawCharts(root) {
  const nodes = [...root.querySelectorAll(".chart")];
  if (nodes.length) await loadScript("plotly.min.js");
  const config = { displayModeBar: false, responsive: true, showTips: false };
  for (const node of nodes) {
    if (!node.isConnected) return; // the reader has moved on
    const { traces, layout, onclick } = node.figure;
    await Plotly.newPlot(node, traces, { ...baseLayout(), ...layout }, config);
    await labelTicks(node);
    if (!node.isConnected) return;
    for (const event of ["plotly_relayout", "plotly_restyle"])
      node.on(event, () => labelTicks(node));
    if (onclick) node.on("plotly_click", ({ points }) => onclick(points[0]));
    await new Promise((resolve) => setTimeout(resolve)); // lets the browser show it
  }
}

function removeCharts(root) {
  for (const node of root.querySelectorAll(".js-plotly-plot")) Plotly.purge(node);
}

function baseLayout() {
  const family = getComputedStyle(document.body).fontFamily;
  return {
    font: { family, size: 12, color: themeColor("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 8, r: 20, t: 20, b: 8 },
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger scrolls
    hoverlabel: {
      align: "left",
      bgcolor: themeColor("surface"),
      bordercolor: themeColor("muted"),
      font: { family, color: themeColor("text") },
    },
    showlegend: true,
    legend: {
      orientation: "h",
      x: 0,
      y: 1.07,
      yanchor: "bottom",
      font: { color: themeColor("text") },
    },
  };
}

function axis({ title, ...rest } = {}) {
  return {
    automargin: true,
    zeroline: false,
    gridcolor: themeColor("grid"),
    linecolor: themeColor("border"),
    ticklabelstandoff: 6,
    title: title && { text: plain(title), standoff: 10, font: { size: 12 } },
    ...rest,
  };
}

/** Logarithmic if `log` is set, or else if the values are far apart. `drawCharts` labels it. */
function unitAxis(unit, values, { log, title } = {}) {
  const known = values.filter((value) => value != null);
  const [least, most] = known.length ? [maxBy(known, (v) => -v), maxBy(known, (v) => v)] : [1, 1];
  log ??= least > 0 && most / least > 8;
  const isFlat = most > 0 && least === most;
  return axis({
    unit,
    title: title ?? (UNIT_SYMBOLS.has(unit) ? null : unit),
    type: log ? "log" : "linear",
    rangemode: isFlat && !log ? "tozero" : "normal",
  });
}

/** A trace in an implementation's own colour and marker. */
function implTrace(impl, { name = impl, ...rest }) {
  const { color, symbol } = lookOf(impl);
  return {
    name: plain(name),
    legendgroup: name,
    mode: "lines+markers",
    hoverinfo: "text",
    // Dashes mark the peers, and let a line of ours show through where the two coincide.
    line: isPeer(impl) ? { color, width: 1.6, dash: "4px,3px" } : { color, width: 2.2 },
    ...rest,
    marker: { color, symbol, size: 7, opacity: 1, ...rest.marker },
  };
}

/** A text shadow that keeps a label readable over lines. */
const halo = () =>
  Array(4)
    .fill(`0 0 3px ${themeColor("surface")}`)
    .join(", ");

/** A dotted vertical line across the plot. */
function rule(x, color) {
  const line = { color, width: 1.2, dash: "dot" };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, layer: "below" };
}

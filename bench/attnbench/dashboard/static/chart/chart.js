// A chart in the page: what the pointer does to it, and the buttons that save it.
// The charts are plain SVG, as loading plotly takes longer than all the rest of a view.
import { drawFigure } from "dashboard/chart/draw.js";
import { fileName, savePng, saveSvg } from "dashboard/chart/save.js";
import { present } from "dashboard/collections.js";
import { saveCsv } from "dashboard/csv.js";
import { el, fill } from "dashboard/dom.js";
import { shorten } from "dashboard/format.js";

const REACH = 30; // pixels from a mark, within which the pointer means it

/** @type {WeakMap<Element, (width: number) => void>} */
const resizers = new WeakMap();
const observer = new ResizeObserver((entries) => {
  // Drawing may change a height, which must not happen while sizes are being reported.
  requestAnimationFrame(() => resize(entries.map(({ target }) => target)));
});

/** @param {Element[]} plots */
function resize(plots) {
  const widths = plots.map((plot) => plot.clientWidth);
  plots.forEach((plot, at) => resizers.get(plot)?.(widths[at]));
}

/** Draws the charts that have just been put in the page. @param {Element} root */
export function drawCharts(root) {
  const plots = [...root.querySelectorAll(".plot")];
  observer.disconnect();
  resize(plots);
  for (const plot of plots) observer.observe(plot);
}

/** @param {Figure} figure */
export function chart(figure) {
  /** @type {import("dashboard/chart/draw.js").Viewpoint} */
  const viewpoint = { width: 0, hidden: new Set() };
  const plot = el("div.plot", { role: "img", "aria-label": figure.title });
  const [tip, brush] = [el("div.tip", { hidden: "hidden" }), el("div.brush")];
  const unzoom = el("button.button", { hidden: "hidden", onclick: () => zoomTo() }, "Zoom out");
  /** @type {ReturnType<typeof drawFigure>} */
  let drawn;
  /** @type {number | null} */
  let pressedAt = null;

  function draw() {
    drawn = drawFigure(figure, viewpoint);
    fill(plot, drawn.picture, brush, tip);
  }

  /** @param {[number, number]} [range] */
  function zoomTo(range) {
    viewpoint.zoom = range;
    unzoom.hidden = !range;
    draw();
  }

  /** @param {MouseEvent} event */
  function locate({ clientX, clientY }) {
    const { left, top } = plot.getBoundingClientRect();
    const [x, y] = [clientX - left, clientY - top];
    let [mark, nearest] = [/** @type {Mark | null} */ (null), REACH];
    for (const spot of drawn.spots) {
      const dx = Math.max(spot.left - x, x - spot.right, 0);
      const distance = Math.hypot(dx, Math.max(spot.top - y, y - spot.bottom, 0));
      if (spot.mark.tip && distance <= nearest) [mark, nearest] = [spot.mark, distance];
    }
    return { x, y, mark };
  }

  plot.onpointermove = (event) => {
    const { x, y, mark } = locate(event);
    const lines = present(mark?.tip?.() ?? []).map((line) => el("div", shorten(line, 300)));
    fill(tip, lines).hidden = !lines.length;
    const left = Math.max(0, Math.min(x + 12, viewpoint.width - tip.offsetWidth));
    tip.style.translate = `${left}px ${y + 16}px`;
    const from = pressedAt ?? x;
    brush.style.cssText = `left:${Math.min(from, x)}px;width:${Math.abs(x - from)}px`;
  };
  plot.onpointerleave = () => {
    [tip.hidden, pressedAt, brush.style.cssText] = [true, null, ""];
  };
  plot.onpointerdown = (event) => {
    if (figure.zooms && event.pointerType === "mouse") pressedAt = locate(event).x;
  };
  plot.onclick = (event) => {
    const { x, mark } = locate(event);
    const from = pressedAt ?? x;
    const entry = /** @type {Element} */ (event.target).closest(".legend");
    [pressedAt, brush.style.cssText] = [null, ""];
    if (Math.abs(x - from) > 8) {
      zoomTo([drawn.xAt(Math.min(from, x)), drawn.xAt(Math.max(from, x))]);
    } else if (entry) {
      const name = entry.getAttribute("data-name") ?? "";
      if (!viewpoint.hidden.delete(name)) viewpoint.hidden.add(name);
      draw();
    } else if (mark) figure.onpick?.(mark);
  };
  resizers.set(plot, (width) => {
    if (!width || width === viewpoint.width) return;
    viewpoint.width = width;
    draw();
  });

  const footer = el(
    "footer",
    unzoom,
    el("button.button", { onclick: () => saveSvg(figure, viewpoint) }, "SVG"),
    el("button.button", { onclick: () => savePng(figure, viewpoint) }, "PNG"),
    el("button.button", { onclick: () => saveCsv(fileName(figure), figure.sheet()) }, "CSV"),
  );
  return Object.assign(el("div.chart", plot, footer), { figure });
}

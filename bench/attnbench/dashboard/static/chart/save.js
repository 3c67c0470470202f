// A chart as a file that stands alone: with its title, its commits and its machine.
import { drawFigure } from "dashboard/chart/draw.js";
import { fitted, FONT, text } from "dashboard/chart/shapes.js";
import { provenance } from "dashboard/data.js";
import { download, el, svg } from "dashboard/dom.js";

const [WIDTH, MARGIN, HEADING] = [800, 16, 68];
const PNG_SCALE = 2;

/** @typedef {import("dashboard/chart/draw.js").Viewpoint} Viewpoint */

/** @param {Figure} figure */
export function fileName({ title }) {
  return title.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 100);
}

/** @param {Figure} figure @param {Viewpoint} viewpoint */
function standalone(figure, viewpoint) {
  const { picture, height } = drawFigure(figure, { ...viewpoint, width: WIDTH });
  const lines = [figure.subtitle, provenance(figure.points)];
  const whole = svg(
    "svg",
    { width: WIDTH + 2 * MARGIN, height: height + HEADING + MARGIN, "font-family": FONT },
    svg("rect", { width: "100%", height: "100%", fill: "var(--surface)" }),
    svg(
      "g",
      { transform: `translate(${MARGIN})`, "font-size": 12, fill: "var(--muted)" },
      text(fitted(figure.title, 0.8 * WIDTH), 0, 18, { "font-size": 15, fill: "var(--text)" }),
      lines.map((line, at) => text(fitted(line, WIDTH), 0, 37 + 16 * at)),
      svg("g", { transform: `translate(0 ${HEADING})` }, picture),
    ),
  );
  resolveColors(whole);
  return new XMLSerializer().serializeToString(whole);
}

/** Other programs know nothing of the page's theme. @param {Element} picture */
function resolveColors(picture) {
  const probe = document.body.appendChild(el("span"));
  for (const name of ["fill", "stroke"]) {
    for (const node of picture.querySelectorAll(`[${name}^=var]`)) {
      probe.style.color = node.getAttribute(name) ?? "";
      node.setAttribute(name, getComputedStyle(probe).color);
    }
  }
  probe.remove();
}

/** @param {Figure} figure @param {Viewpoint} viewpoint */
export function saveSvg(figure, viewpoint) {
  const blob = new Blob([standalone(figure, viewpoint)], { type: "image/svg+xml" });
  download(`${fileName(figure)}.svg`, blob);
}

/** @param {Figure} figure @param {Viewpoint} viewpoint */
export async function savePng(figure, viewpoint) {
  const image = new Image();
  image.src = `data:image/svg+xml,${
    encodeURIComponent(standalone(figure, viewpoint).toWellFormed())
  }`;
  await image.decode();
  const canvas = new OffscreenCanvas(PNG_SCALE * image.width, PNG_SCALE * image.height);
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  download(`${fileName(figure)}.png`, await canvas.convertToBlob());
}

// Handing figures to plotly.js, which is large, and so loads only once the page shows its text.
import { loadScript } from "dashboard/data.js";
import { el } from "dashboard/dom.js";

const TEXTS = new Set(["name", "text", "hovertext", "ticktext"]);

/** @type {Promise<Plain> | undefined} */
let loading;

export const afterPaint = () =>
  new Promise((done) => requestAnimationFrame(() => setTimeout(done)));

export function loadPlotly() {
  return loading ??= loadScript("plotly.min.js").then(() => Reflect.get(globalThis, "Plotly"));
}

/**
 * A copy that plotly can take. It would read tags and entities in a text, and knows nothing of the
 * page's colours.
 * @param {Plain} figure @returns {Plain}
 */
export function prepared(figure) {
  const probe = document.body.appendChild(el("span"));
  /** @type {Record<string, string>} */
  const colors = {};
  /** @param {Plain} value @param {string} key @returns {Plain} */
  const copy = (value, key) => {
    if (Array.isArray(value)) return value.map((each) => copy(each, key));
    if (value?.constructor === Object) {
      const given = Object.entries(value).filter(([, each]) => each !== undefined);
      return Object.fromEntries(given.map(([name, each]) => [name, copy(each, name)]));
    }
    if (typeof value !== "string") return value;
    if (TEXTS.has(key)) return asText(value);
    if (!(key.endsWith("color") && value.startsWith("var("))) return value;
    probe.style.color = value;
    return colors[value] ??= getComputedStyle(probe).color;
  };
  const result = copy(figure, "");
  probe.remove();
  return result;
}

/** A saved SVG is XML, which has no way to write most control characters. @param {string} text */
export function asText(text) {
  return text.toWellFormed().replaceAll("&", "&amp;").replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;").replaceAll("\n", "<br>").replace(/\p{Cc}/gu, " ");
}

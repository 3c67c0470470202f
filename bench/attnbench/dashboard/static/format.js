// Numbers as people read them. The units and their multiples come from the harness.
import { present } from "dashboard/collections.js";
import { site } from "dashboard/data.js";

export const MISSING = "–";
export const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const ISO_DAY = new Intl.DateTimeFormat("sv"); // 2031-12-25

/** @param {string} unit */
const hasMultiples = (unit) => Object.hasOwn(site.units, unit);

/**
 * The multiple that suits a value: for 0.0025 seconds, [0.001, "ms"].
 * @param {number} value @param {string} unit @returns {[number, string]}
 */
export function multipleFor(value, unit) {
  const multiples = hasMultiples(unit) ? site.units[unit] : [];
  const fits = multiples.findLast(([scale]) => Math.abs(value) >= 0.9995 * scale);
  return fits ?? multiples[0] ?? [1, unit];
}

/** @param {number} value @param {string} unit */
export function quantity(value, unit) {
  if (Number.isNaN(value)) return MISSING;
  if (unit === "rms") return value.toExponential(1);
  const [scale, symbol] = multipleFor(value, unit);
  return `${threeDigits(value / scale)} ${symbol}`;
}

/** @param {number} ratio */
export const times = (ratio) => `${ratio.toFixed(2)}×`;

/**
 * Such as "1.40× faster": the larger over the smaller, so that it reads one way.
 * @param {number} ratio after over before @param {[string, string]} words for a fall and a rise
 */
export function factor(ratio, words) {
  if (!(ratio > 0 && ratio < Infinity)) return MISSING;
  const size = times(Math.max(ratio, 1 / ratio));
  return size === times(1) ? size : `${size} ${words[Number(ratio > 1)]}`;
}

/** @param {number} fraction */
export const share = (fraction) => (fraction >= 0 ? `${Math.round(100 * fraction)}%` : MISSING);

/** A noise, as the findings give it. @param {number} ratio */
export const noiseText = (ratio) => (ratio < 1.995 ? share(ratio - 1) : times(ratio));

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} length */
export const tokens = (length) => (length % 1024 ? String(length) : `${length / 1024}k`);

/** @param {number} unixTime */
export const day = (unixTime) => ISO_DAY.format(1000 * unixTime);

/** @param {string} text @param {number} most */
export const shorten = (text, most) => text.length > most ? `${text.slice(0, most - 1)}…` : text;

/** In lines of about `width` letters, as plotly breaks none. @param {string} text @param {number} width */
export function wrapped(text, width) {
  if (text.length <= width) return text;
  const lines = text.match(new RegExp(`.{1,${width}}(?:[ /]|$)|.{1,${width}}`, "gu")) ?? [];
  return lines.map((line) => line.trim()).join("\n");
}

/** @param {(string | Falsy)[]} parts */
export const dotted = (...parts) => present(parts).join(" · ");

/** @param {Knob[]} knobs */
export const describeKnobs = (knobs) => knobs.map(([name, value]) => `${name}=${value}`).join(", ");

/** @param {Case} shape */
export const describeBatch = (shape) =>
  shape.heads ? `batch ${shape.batch}, ${count(shape.heads, "head")}` : "";

/** An implementation with its knobs. @param {Case} shape */
export const variantOf = (shape) => `${shape.impl} ${describeKnobs(shape.knobs)}`.trim();

/** Such as ["torch 2.11 → 2.12"]. @param {Setup} before @param {Setup} after */
export function setupChanges(before, after) {
  const [old, now] = [new Map(before), new Map(after)];
  return [...new Set([...old.keys(), ...now.keys()])]
    .filter((name) => old.get(name) !== now.get(name))
    .map((name) => `${name} ${old.get(name) ?? "none"} → ${now.get(name) ?? "none"}`);
}

// From values to pixels, with ticks in human units: "250 µs", "1,000 TFLOP/s".
import { upTo } from "dashboard/collections.js";
import { hasMultiples, multipleFor } from "dashboard/format.js";

const sixDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 }).format;

/** @typedef {ReturnType<typeof scaleOf>} Scale */

/**
 * What an axis shows. Positions along it go from 0 to 1.
 * @param {Axis} axis @param {number[]} values @param {boolean} fromZero as bars must be
 */
export function scaleOf(axis, values, fromZero = false) {
  const known = values.filter((value) => (axis.log ? value > 0 : Number.isFinite(value)));
  const least = known.length ? known.reduce((a, b) => Math.min(a, b)) : 1;
  const most = known.reduce((a, b) => Math.max(a, b), least);
  const log = axis.log ?? (!axis.ticks && least > 0 && most / least > 8);
  /** @type {((value: number) => number)[]} */
  const [to, from] = log ? [Math.log10, (power) => 10 ** power] : [Number, Number];
  // A flat line gets room enough that its noise does not fill the chart.
  const margin = Math.max((to(most) - to(least)) / 9, log ? 0.05 : Math.abs(most) / 50) || 1;
  const [low, high] = axis.range?.map(to) ??
    [fromZero ? 0 : to(least) - margin, to(most) + (fromZero ? 1.6 : 1) * margin];
  /** @param {number} value */
  const position = (value) => (to(value) - low) / (high - low);
  const ticks = axis.ticks ??
    labelled(log ? logTicks(low, high) : linearTicks(low, high), axis.unit ?? "");
  return {
    position,
    valueAt: (/** @type {number} */ at) => from(low + at * (high - low)),
    ticks: ticks.filter(([value]) => position(value) >= 0 && position(value) <= 1),
  };
}

/** @param {number} low @param {number} high */
function linearTicks(low, high) {
  const rough = (high - low) / 7;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((multiple) => multiple * power >= rough) ?? 10);
  return upTo(Math.ceil(low / step), Math.floor(high / step)).map((index) => index * step);
}

/** @param {number} low @param {number} high both powers of ten */
function logTicks(low, high) {
  if (high - low < 0.8) return linearTicks(10 ** low, 10 ** high);
  const multiples = high - low > 2.8 ? [1] : [1, 2, 5];
  return upTo(Math.floor(low), Math.ceil(high))
    .flatMap((power) => multiples.map((multiple) => multiple * 10 ** power));
}

/** @param {number[]} ticks @param {string} unit @returns {[number, string][]} */
function labelled(ticks, unit) {
  return ticks.map((tick) => {
    if (!tick) return [0, "0"];
    if (unit === "rms") return [tick, Number(tick.toPrecision(4)).toExponential()];
    const [scale, symbol] = hasMultiples(unit) ? multipleFor(tick, unit) : [1, ""];
    return [tick, `${sixDigits(tick / scale)} ${symbol}`.trim()];
  });
}

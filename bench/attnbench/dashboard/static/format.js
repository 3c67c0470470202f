// Numbers as people read them.
"use strict";

const MISSING = "–";
const PREFIXES = ["n", "µ", "m", "", "k", "M", "G", "T"];
const UNIT_SYMBOLS = new Map([
  ["seconds", "s"],
  ["bytes", "B"],
  ["bytes/s", "B/s"],
  ["FLOP", "FLOP"],
  ["FLOP/s", "FLOP/s"],
]);

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const ISO_DAY = new Intl.DateTimeFormat("sv"); // 2031-12-25

/** 0.0025 seconds are [2.5, "ms"]. Prefixes stop at T, as rates are quoted in TFLOP/s. */
function inHumanUnit(value, unit) {
  const [least, most] = unit === "seconds" ? [-3, 0] : [0, 4];
  const wanted = value ? Math.floor(Math.log10(Math.abs(value)) / 3 + 1e-9) : 0;
  const power = Math.min(Math.max(wanted, least), most);
  return [value / 1000 ** power, PREFIXES[power + 3] + UNIT_SYMBOLS.get(unit)];
}

function quantity(value, unit) {
  if (value == null) return MISSING;
  if (unit === "rms") return value.toExponential(1);
  if (!UNIT_SYMBOLS.has(unit)) return `${threeDigits(value)} ${unit}`;
  const [scaled, symbol] = inHumanUnit(Number(value.toPrecision(3)), unit);
  const isWhole = symbol === "B" || scaled === 0 || Math.abs(scaled) >= 1000;
  return `${isWhole ? threeDigits(scaled) : scaled.toPrecision(3)} ${symbol}`;
}

const times = (ratio) => `${ratio.toFixed(ratio < 10 ? 2 : 1)}×`;
const share = (fraction) => (fraction == null ? MISSING : `${Math.round(100 * fraction)}%`);

/** +4.2%, or 2.50× once a percentage would be hard to read. */
function relative(ratio) {
  if (ratio == null) return MISSING;
  if (ratio >= 2) return times(ratio);
  return `${ratio < 1 ? "−" : "+"}${Math.abs(100 * (ratio - 1)).toFixed(1)}%`;
}

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const tokens = (length) => (length % 1024 ? String(length) : `${length / 1024}k`);
const day = (unixTime) => ISO_DAY.format(1000 * unixTime);
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

const describeKnobs = (knobs) => knobs.map(([name, value]) => `${name}=${value}`).join(", ");
const describeBatch = (c) => `batch ${c.batch}, ${count(c.heads, "head")}`;

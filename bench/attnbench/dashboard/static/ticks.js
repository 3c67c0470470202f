// Ticks in human units, "250 µs" and "1,000 TFLOP/s", which plotly's own formats cannot write.
"use strict";

/** Labels each axis that has a `unit`, for the range that it shows now. */
function labelTicks(node) {
  const changes = {};
  for (const name of ["xaxis", "yaxis"]) {
    const { unit, type, range, tickvals } = node.layout?.[name] ?? {};
    if (!unit || !range) continue;
    const ticks = type === "log" ? logTicks(...range) : linearTicks(...range);
    if (String(ticks) === String(tickvals)) continue;
    changes[`${name}.tickvals`] = ticks;
    changes[`${name}.ticktext`] = ticks.map((tick) => tickLabel(tick, unit));
  }
  return Object.keys(changes).length ? Plotly.relayout(node, changes) : null;
}

const upTo = (first, last) => Array.from({ length: last - first + 1 }, (_, step) => first + step);

function linearTicks(low, high) {
  const rough = (high - low) / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  return upTo(Math.ceil(low / step), Math.floor(high / step)).map((index) => index * step);
}

/** `low` and `high` are powers of ten. */
function logTicks(low, high) {
  if (high - low < 0.8) return linearTicks(10 ** low, 10 ** high);
  const multiples = high - low > 2.8 ? [1] : [1, 2, 5];
  return upTo(Math.floor(low), Math.ceil(high))
    .flatMap((power) => multiples.map((multiple) => multiple * 10 ** power))
    .filter((tick) => tick >= 10 ** low && tick <= 10 ** high);
}

function tickLabel(tick, unit) {
  if (unit === "rms") return Number(tick.toPrecision(4)).toExponential();
  const [scaled, symbol] = tick && UNIT_SYMBOLS.has(unit) ? inHumanUnit(tick, unit) : [tick, ""];
  return `${scaled.toLocaleString("en", { maximumSignificantDigits: 6 })} ${symbol}`.trim();
}

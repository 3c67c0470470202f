// What attention takes in one step of a model. verdict/totals.py has added it up.
import { chart } from "dashboard/chart.js";
import { groupBy, sortedBy } from "dashboard/collections.js";
import { caseLink, paged } from "dashboard/controls.js";
import { exported, sheetOf } from "dashboard/csv.js";
import { asLatest, snapshot, stepsOf } from "dashboard/data.js";
import { card, el, emptyView } from "dashboard/dom.js";
import { dotted, quantity, share, tokens } from "dashboard/format.js";
import { spareLook } from "dashboard/palette.js";
import { dataTable, numberColumn, quantityColumn } from "dashboard/table.js";
import { quantityAxis, tickedAxis, tip } from "dashboard/traces.js";

const MOST_COMMIT_TICKS = 8;

/** @typedef {{step: Step, total: Total}} Reading */
/** @typedef {Reading & {kind: LayerKind, part: Total["parts"][number]}} Row */

/** Steps that the filters leave any part of, whole. @param {Scene} scene */
async function render({ machine, tracks, commit }) {
  const shown = new Set(tracks.filter((track) => commit || track.is_current));
  const readings = (await stepsOf(machine)).flatMap((step) => {
    const total = step.totals.findLast((each) =>
      commit ? each.commit === commit.index : each.commit < machine.branch.length
    );
    const isShown = total?.tracks.some((at) => shown.has(machine.tracks[at]));
    return total && isShown ? [{ step, total }] : [];
  });
  if (!readings.length) {
    const example = el("code", "model: qwen3.5-35b");
    return emptyView("No whole model", "This view needs a sweep with an axis like ", example, ".");
  }
  const families = groupBy(readings, ({ step }) => [step.sweep, step.model, step.family]);
  const { shown: some, more } = paged(families, 4, "workload");
  return [some.map((family) => panel(machine, family, !commit)), more];
}

/** @param {Machine} machine @param {Reading[]} family @param {boolean} isLatest */
function panel(machine, family, isLatest) {
  // A config that was edited gives a new step: only the later one stands for its context.
  const byContext = sortedBy(groupBy(family, ({ step }) => step.context), ([r]) => r.step.context)
    .map((own) => sortedBy(own, ({ total }) => -total.commit)[0]);
  const { step } = byContext[byContext.length - 1];
  const leftOut = step.left_out.length > 0 && `left out: ${step.left_out.join("; ")}`;
  const subtitle = dotted(step.sweep, step.family, leftOut);
  const history = step.totals.filter(({ commit }) => commit < machine.branch.length)
    .map((total) => ({ step, total }));
  const columns = columnsOf(machine);

  /**
   * @param {string} title @param {string} axis @param {Reading[]} readings
   * @param {(reading: Reading) => string} label
   */
  async function stack(title, axis, readings, label) {
    const points = (await Promise.all(readings.map(({ total }) => fastestOf(machine, total))))
      .flat();
    return {
      title: `${step.model}: ${title}`,
      subtitle,
      points: isLatest && readings === byContext ? points.map(asLatest) : points,
      sheet: () => sheetOf(columns, rowsOf(readings)),
      plot: () => stacked(machine, axis, readings, label),
    };
  }
  const context = tokens(step.context);
  /** @param {Reading} reading */
  const hashOf = ({ total }) => machine.commits[total.commit].short;
  /** @param {Reading} reading */
  const hasBar = ({ total }) => total.seconds;
  const charts = [
    byContext.some(hasBar) &&
    chart(() => stack("by context", "Context", byContext, (each) => tokens(each.step.context))),
    history.length > 1 && history.some(hasBar) &&
    chart(() =>
      stack(`by commit, at ${context}`, `Commit, at a context of ${context}`, history, hashOf)
    ),
  ];
  const table = dataTable("models", columns, rowsOf(byContext));
  return card(step.model, subtitle, el("div.columns", charts), table);
}

/** @param {Machine} machine @param {Total} total */
function fastestOf({ tracks, commits }, { parts, commit }) {
  return snapshot(parts.flatMap(({ track }) => tracks[track ?? -1] ?? []), commits[commit]);
}

/** @param {Reading[]} readings @returns {Row[]} */
const rowsOf = (readings) =>
  readings.flatMap(({ step, total }) =>
    step.kinds.map((kind, at) => ({ step, total, kind, part: total.parts[at] }))
  );

/** @param {LayerKind} kind */
const nameOf = ({ name, layers }) => `${name} × ${layers}`;

/**
 * A step that lacks a kind of layer has no bar, which would pass for a fast one.
 * @param {Machine} machine @param {string} axis @param {Reading[]} readings
 * @param {(reading: Reading) => string} label
 */
function stacked(machine, axis, readings, label) {
  const places = new Map(readings.map(({ total }, at) => [total, at]));
  const whole = rowsOf(readings.filter(({ total }) => total.seconds));
  const bars = groupBy(whole, ({ kind }) => nameOf(kind)).map((rows, at) => ({
    type: "bar",
    name: nameOf(rows[0].kind),
    x: rows.map(({ total }) => places.get(total)),
    y: rows.map(({ part }) => part.seconds),
    marker: { color: spareLook(at + 1).color },
    hovertext: rows.map(({ kind, part, total }) =>
      tip(
        `${nameOf(kind)}: ${quantity(part.seconds ?? NaN, "seconds")}`,
        machine.tracks[part.track ?? -1]?.case?.impl,
        `all layers: ${quantity(total.seconds ?? NaN, "seconds")}`,
        `torch alone: ${quantity(total.torch_seconds ?? NaN, "seconds")}`,
      )
    ),
  }));
  const every = Math.ceil(readings.length / MOST_COMMIT_TICKS);
  const labels = readings.map((each) => label(each) + (each.total.seconds ? "" : "\nno total"));
  const ticks = [...labels.entries()].filter(([at]) => (readings.length - 1 - at) % every === 0);
  return {
    data: bars,
    layout: {
      barmode: "stack",
      xaxis: {
        ...tickedAxis(axis, ticks),
        autorangeoptions: { include: [-0.5, labels.length - 0.5] },
      },
      yaxis: quantityAxis("Attention in one step", "seconds"),
    },
  };
}

/** @param {Machine} machine @returns {Column<Row>[]} */
function columnsOf(machine) {
  /** @param {Row} row */
  const trackOf = ({ part }) => machine.tracks[part.track ?? -1];
  return [
    exported("Machine", () => machine.name),
    exported("Commit", ({ total }) => machine.commits[total.commit].hash),
    exported("Sweep", ({ step }) => step.sweep),
    exported("Model", ({ step }) => step.model),
    exported("Workload", ({ step }) => step.workload),
    numberColumn("Context", ({ step }) => step.context, tokens),
    { title: "Kind", value: ({ kind }) => kind.name },
    numberColumn("Layers", ({ kind }) => kind.layers, String),
    quantityColumn("Time", "seconds", ({ part }) => part.seconds ?? NaN),
    numberColumn(
      "Share",
      ({ part, total }) => (part.seconds ?? NaN) / (total.seconds ?? NaN),
      share,
    ),
    quantityColumn("All layers", "seconds", ({ total }) => total.seconds ?? NaN),
    quantityColumn("Torch alone", "seconds", ({ total }) => total.torch_seconds ?? NaN),
    quantityColumn("Cache", "bytes", ({ kind }) => kind.cache_bytes),
    {
      title: "Fastest",
      kind: "wide",
      value: (row) => trackOf(row)?.id,
      show: (row) => trackOf(row) ? caseLink({ track: trackOf(row) }) : "nothing was timed",
    },
  ];
}

/** @type {View} */
export default { title: "Models", atCommit: true, render };

// Any two commits, on one machine or two, case by case.
import { geometricMean, groupBy, unique } from "dashboard/collections.js";
import { commitDropdown, commitLink, machineDropdown, metricSwitch } from "dashboard/controls.js";
import { exported } from "dashboard/csv.js";
import { findCommit, findMachine, measuredBefore, snapshot } from "dashboard/data.js";
import { badge, card, el, emptyView, tile } from "dashboard/dom.js";
import { filtered } from "dashboard/filters.js";
import { count, factor, setupChanges, times } from "dashboard/format.js";
import { changeSize } from "dashboard/incidents.js";
import { kernelShares } from "dashboard/kernel-shares.js";
import { absence, BANDWIDTH, chosenMetric, metricFor, show } from "dashboard/metrics.js";
import { address, pin, setting } from "dashboard/state.js";
import { caseColumn, dataTable, numberColumn } from "dashboard/table.js";
import { judge, noiseBetween, VERDICTS } from "dashboard/verdicts.js";

/** @typedef {{track: Track, base?: Point, head?: Point, ratio: number, verdict: string}} Row */
/** @typedef {{machine: Machine, commit: Commit}} Side */

/** @param {Scene} scene */
async function render({ machine, tracks }) {
  const metric = chosenMetric(tracks);
  const asked = location.hash;
  const { base, head, after } = await sides(machine, tracks);
  const choosers = el(
    "div.toolbar.sides",
    machineDropdown("base-machine", "Base machine", base.machine, ["base"]),
    commitDropdown("base", "Base commit", base.machine, base.commit),
    commitDropdown("head", `Head commit, on ${machine.name}`, machine, head.commit),
  );
  const found = {
    "base-machine": base.machine.name,
    base: base.commit.hash,
    head: head.commit.hash,
  };
  for (const [name, value] of Object.entries(found)) {
    const reset = el("a", { href: address({ [name]: null }) }, "Use the default");
    if (!value.startsWith(setting(name) ?? "")) {
      return [choosers, emptyView(`No results for ${setting(name)}`, reset)];
    }
  }
  // So that a link to this page shows the same two commits after more have been measured.
  // A choice that was made while the results loaded must not be overwritten.
  if (location.hash === asked) {
    pin({ machine: machine.name, base: base.commit.short, head: head.commit.short });
  }

  const before = await snapshot(filtered(base.machine.tracks), base.commit);
  const rows = pairUp(before, after, metric);
  const title = [
    commitLink(base.commit),
    " → ",
    commitLink(head.commit),
    ` ${head.commit.subject}`,
  ];
  const subtitle = base.commit === head.commit
    ? "Both sides are the same results: choose another commit or machine"
    : `Single results from separate runs${environmentNote(rows)}`;
  return [
    choosers,
    tiles(rows, metric),
    el("div.toolbar", metricSwitch(tracks)),
    card(title, subtitle, table(rows, metric, { base, head })),
    kernelShares(rows),
  ];
}

/** The two sides, and the head's results. @param {Machine} machine @param {Track[]} tracks */
async function sides(machine, tracks) {
  /** @param {Machine} machine */
  const tip = ({ branch }) => branch[branch.length - 1];
  const other = findMachine(setting("base-machine")) ?? machine;
  const head = findCommit(machine, setting("head")) ?? tip(machine);
  const after = await snapshot(tracks, head);
  const previous = machine.branch[Math.min(head.index, machine.branch.length) - 1] ?? head;
  const counterpart = findCommit(other, head.hash) ?? tip(other);
  // The commit just before may have measured other sweeps.
  const base = findCommit(other, setting("base")) ??
    (other === machine
      ? await measuredBefore(after.map(({ track }) => track), head) ?? previous
      : counterpart);
  return { base: { machine: other, commit: base }, head: { machine, commit: head }, after };
}

/** The gravest first. @param {Point[]} before @param {Point[]} after @param {Metric} metric @returns {Row[]} */
function pairUp(before, after, metric) {
  const all = [...before.map((base) => ({ base })), ...after.map((head) => ({ head }))];
  const order = Object.keys(VERDICTS);
  /** @param {{base?: Point, head?: Point}} pair */
  const trackOf = ({ base, head }) => /** @type {Point} */ (head ?? base).track;
  return groupBy(all, (one) => [trackOf(one).name, trackOf(one).id])
    .map((both) => {
      const { base, head } = Object.assign({}, ...both);
      const ratio = head?.figures[metric.name] / base?.figures[metric.name];
      return {
        track: trackOf({ base, head }),
        base,
        head,
        ratio,
        verdict: judge(base, head, metric),
      };
    })
    .sort((a, b) =>
      order.indexOf(a.verdict) - order.indexOf(b.verdict) || changeSize(b) - changeSize(a)
    );
}

/** @param {Row[]} rows */
function environmentNote(rows) {
  const changes = rows.flatMap(({ base, head }) =>
    base?.status === "ok" && head?.status === "ok" ? setupChanges(base.setup, head.setup) : []
  );
  return changes.length ? `. The environment differs too: ${unique(changes).join(", ")}` : "";
}

/** @param {Row[]} rows @param {Metric} metric */
function tiles(rows, metric) {
  /** @param {string} label @param {string} tone @param {string} detail */
  const tally = (label, tone, detail) => {
    const { length } = rows.filter(({ verdict }) =>
      tone ? VERDICTS[verdict] === tone : verdict === "same"
    );
    return tile(label, String(length), detail, length ? tone : "");
  };
  const own = rows.filter(({ track }) => !track.is_peer);
  const ratios = (own.length ? own : rows)
    .filter(({ ratio, track }) =>
      ratio > 0 && ratio < Infinity && metricFor(metric, track).unit === metric.unit
    )
    .map(({ ratio }) => ratio);
  const cases = `geometric mean of ${count(ratios.length, own.length ? "own case" : "case")}`;
  const missing = rows.filter(({ head }) => !head).length;
  return el(
    "div.tiles",
    tally("Worse", "bad", "or failing"),
    tally(
      "Cannot tell",
      "unsure",
      missing ? `${missing} of them only in base` : "too noisy, or not comparable",
    ),
    tally("Better", "good", "or running again"),
    tally("Same", "", "no change that matters"),
    tile(metric.label, factor(geometricMean(ratios), metric.words), cases),
  );
}

/** @param {Row[]} rows @param {Metric} metric @param {{base: Side, head: Side}} sides */
function table(rows, metric, sides) {
  /** @param {string} title @param {"base" | "head"} side @returns {Column<Row>[]} */
  const sideColumns = (title, side) => [
    {
      title,
      kind: "number",
      value: (row) => row[side]?.figures[metric.name],
      show({ [side]: point }) {
        if (!point) return null;
        if (Number.isNaN(point.figures[metric.name])) {
          return el("span.muted", { title: point.reason }, absence(point));
        }
        const notes = [...point.concessions, ...(metric === BANDWIDTH ? [point.bytes_source] : [])];
        return [show(metric, point), notes.map((note) => el("small", note))];
      },
    },
    exported(`${title} machine`, () => sides[side].machine.name),
    exported(`${title} commit`, () => sides[side].commit.hash),
    exported(`${title} reason`, (row) => row[side]?.reason),
    exported(`${title} bytes from`, (row) => row[side]?.bytes_source),
  ];
  /** @param {Row} row */
  const noise = ({ base, head, ratio }) =>
    base && head && ratio ? noiseBetween(base, head, metric).ratio : NaN;
  /** @type {Column<Row>[]} */
  const columns = [
    exported("Sweep", ({ track }) => track.sweep),
    caseColumn(({ track }) => track, metric),
    exported("Metric", ({ track }) => metricFor(metric, track).label),
    exported("Unit", ({ track }) => metricFor(metric, track).unit),
    ...sideColumns("Base", "base"),
    ...sideColumns("Head", "head"),
    {
      title: "Change",
      unit: "head / base",
      kind: "number",
      value: ({ ratio }) => (Number.isFinite(ratio) ? ratio : null),
      show: ({ ratio, track, verdict }) =>
        el(`span.${VERDICTS[verdict] || "muted"}`, factor(ratio, metricFor(metric, track).words)),
    },
    numberColumn("Noise", noise, (ratio) => el("span.muted", times(ratio))),
    {
      title: "Verdict",
      value: ({ verdict }) => verdict,
      show: ({ verdict }) => badge(verdict, VERDICTS[verdict]),
    },
  ];
  return dataTable("compare", columns, rows);
}

/** @type {View} */
export default { title: "Compare", render };

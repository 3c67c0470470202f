// Any two commits, on one machine or two, case by case.
import { changeSize } from "dashboard/changes.js";
import { geometricMean, groupBy, rankedBy, unique } from "dashboard/collections.js";
import { commitDropdown, commitLink, machineDropdown, metricSwitch } from "dashboard/controls.js";
import { exported } from "dashboard/csv.js";
import { findCommit, findMachine, measuredBefore, snapshot } from "dashboard/data.js";
import { badge, card, el, emptyView, tile } from "dashboard/dom.js";
import { filtered } from "dashboard/filters.js";
import { count, dotted, factor, noiseText, setupChanges } from "dashboard/format.js";
import { kernelShares } from "dashboard/kernel-shares.js";
import {
  absence,
  BANDWIDTH,
  chosenMetric,
  metricFor,
  noiseOf,
  show,
  TIME,
} from "dashboard/metrics.js";
import { lookUp, paceBetween } from "dashboard/ranges.js";
import { address, pin, setting } from "dashboard/state.js";
import { caseColumn, dataTable, numberColumn } from "dashboard/table.js";

/** @typedef {{track: Track, base?: Point, head?: Point, ratio: number, verdict: string, tone: string}} Row */
/** @typedef {{machine: Machine, commit: Commit}} Side */

const TONES = ["bad", "unsure", "good", ""]; // the gravest first

/** @param {Scene} scene */
async function render({ machine, tracks }) {
  const metric = chosenMetric(tracks);
  const asked = location.hash;
  const { base, head, after } = await sides(machine, tracks);
  /** A choice that puts the base after the head lets go of the other. @param {string} other @param {(choice: Commit) => boolean} isAmiss */
  const unless = (other, isAmiss) => (/** @type {string} */ choice) => {
    const commit = base.machine === machine && findCommit(machine, choice);
    return commit && isAmiss(commit) ? [other] : [];
  };
  const choosers = el(
    "div.toolbar.sides",
    machineDropdown("base-machine", "Base machine", base.machine, ["base"]),
    commitDropdown(
      "base",
      "Base commit",
      base.machine,
      base.commit,
      unless("head", (c) => isInOrder(head.commit, c)),
    ),
    commitDropdown(
      "head",
      "Head commit",
      machine,
      head.commit,
      unless("base", (c) => isInOrder(c, base.commit)),
    ),
  );
  const found = {
    "base-machine": base.machine.name === setting("base-machine"),
    base: findCommit(base.machine, setting("base")),
    head: findCommit(machine, setting("head")),
  };
  for (const [name, value] of Object.entries(found)) {
    const reset = el("a", { href: address({ [name]: null }) }, "Use the default");
    if (setting(name) && !value) {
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
  /** @param {string} name @param {Side} side */
  const line = (name, { machine, commit }) =>
    el("div", `${name}: `, commitLink(commit), ` ${dotted(commit.subject, `on ${machine.name}`)}`);
  const title = [line("Base", base), line("Head", head)];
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

/** @param {Commit} older @param {Commit} newer */
const isInOrder = (older, newer) => newer.on_branch && older.index <= newer.index;

/** The two sides, and the head's results. @param {Machine} machine @param {Track[]} tracks */
async function sides(machine, tracks) {
  /** @param {Machine} machine */
  const tip = ({ branch }) => branch[branch.length - 1];
  const other = findMachine(setting("base-machine")) ?? machine;
  let head = findCommit(machine, setting("head")) ?? tip(machine);
  let given = findCommit(other, setting("base"));
  // Backwards, a gain would read as a loss.
  if (given && other === machine && isInOrder(head, given)) [given, head] = [head, given];
  const after = await snapshot(tracks, head);
  const previous = machine.branch[Math.min(head.index, machine.branch.length) - 1] ?? head;
  const counterpart = findCommit(other, head.hash) ?? tip(other);
  // The commit just before may have measured other sweeps.
  const base = given ??
    (other === machine
      ? await measuredBefore(after.map(({ track }) => track), head) ?? previous
      : counterpart);
  return { base: { machine: other, commit: base }, head: { machine, commit: head }, after };
}

/** The gravest first. @param {Point[]} before @param {Point[]} after @param {Metric} metric @returns {Row[]} */
function pairUp(before, after, metric) {
  const all = [...before.map((base) => ({ base })), ...after.map((head) => ({ head }))];
  /** @param {{base?: Point, head?: Point}} pair */
  const trackOf = ({ base, head }) => /** @type {Point} */ (head ?? base).track;
  const rows = groupBy(all, (one) => [trackOf(one).name, trackOf(one).id]).map((both) => {
    const { base, head } = Object.assign({}, ...both);
    const track = trackOf({ base, head });
    // A rate also moves with the work that is counted, so it takes the verdict of the time.
    const judged = metricFor(metric.column === TIME.column || !track.case ? TIME : metric, track);
    const found = lookUp(base, head, judged);
    const side = ["lower", "higher"].indexOf(found);
    const isBad = side < 0 ? found === "broken" : judged.better && found !== judged.better;
    const isGood = side >= 0 && found === judged.better;
    return {
      track,
      base,
      head,
      ratio: head?.figures[metric.name] / base?.figures[metric.name],
      verdict: side < 0 ? found : judged.words[side].replace(" ", "-"),
      tone: isBad ? "bad" : isGood ? "good" : side >= 0 || found === "inconclusive" ? "unsure" : "",
    };
  });
  return rankedBy(rows, (row) => [
    !row.track.is_peer,
    -TONES.indexOf(row.tone),
    row.verdict === "same",
    changeSize(row),
  ]);
}

/** @param {Row[]} rows */
function environmentNote(rows) {
  const changes = rows.flatMap(({ base, head }) =>
    base?.status === "ok" && head?.status === "ok" ? setupChanges(base.setup, head.setup) : []
  );
  const byName = groupBy(unique(changes), (change) => change.split(" → ")[0]);
  const named = byName.map(([first, second]) => (second ? `${first} and others` : first));
  return named.length ? `. The environment differs too: ${named.join(", ")}` : "";
}

/** @param {Row[]} rows @param {Metric} metric */
function tiles(rows, metric) {
  const own = rows.filter(({ track }) => !track.is_peer);
  const counted = own.length ? own : rows;
  const whose = own.length ? "own case" : "peer's case";
  /** @param {string} label @param {string} tone @param {(row: Row) => boolean} isOne */
  const tally = (label, tone, isOne = (row) => row.tone === tone) => {
    const { length } = counted.filter(isOne);
    return tile(label, String(length), `of ${count(counted.length, whose)}`, length ? tone : "");
  };
  const ratios = counted
    .filter(({ ratio, track }) =>
      ratio > 0 && ratio < Infinity && metricFor(metric, track).unit === metric.unit
    )
    .map(({ ratio }) => ratio);
  return el(
    "div.tiles.small",
    tally("Worse", "bad"),
    tally("Inconclusive", "unsure"),
    tally("Better", "good"),
    tally("Same", "", ({ verdict }) => verdict === "same"),
    tally("Not compared", "unsure", ({ verdict, tone }) => !tone && verdict !== "same"),
    tile(
      metric.label,
      factor(geometricMean(ratios), metric.words),
      `geometric mean of ${ratios.length}`,
    ),
  );
}

/** @param {Row} row @param {Metric} metric */
function noteOn({ base, head, track, tone, ratio }, metric) {
  if (track.is_peer) return tone && "a peer";
  const pace = base && head && ratio && tone ? paceBetween(base, head, metric) : 1;
  return Math.abs(pace - 1) >= 0.005 && `the machine: ${factor(pace, TIME.words)}`;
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
    base && head && ratio
      ? Math.max(...[base, head].map(({ track }) => noiseOf(metric, track)))
      : NaN;
  /** @type {Column<Row>[]} */
  const columns = [
    exported("Sweep", ({ track }) => track.sweep),
    caseColumn(({ track }) => ({ track }), metric),
    exported("Metric", ({ track }) => metricFor(metric, track).label),
    exported("Unit", ({ track }) => metricFor(metric, track).unit),
    ...sideColumns("Base", "base"),
    ...sideColumns("Head", "head"),
    {
      title: "Change",
      unit: "head / base",
      kind: "number",
      value: ({ ratio }) => (Number.isFinite(ratio) ? ratio : null),
      show: ({ ratio, track }) => factor(ratio, metricFor(metric, track).words),
    },
    numberColumn("Noise", noise, (ratio) => el("span.muted", noiseText(ratio))),
    {
      title: "Verdict",
      value: ({ verdict }) => verdict,
      show: (
        row,
      ) => [
        badge(row.verdict, row.track.is_peer ? "" : row.tone),
        el("small", noteOn(row, metric)),
      ],
    },
  ];
  return dataTable("compare", columns, rows);
}

/** @type {View} */
export default { title: "Compare", render };

// The state of things, worst news first.
import { groupBy, maxBy, present, rankedBy, sortedBy, unique } from "dashboard/collections.js";
import { caseLink, commitLink } from "dashboard/controls.js";
import { sheetOf } from "dashboard/csv.js";
import { site, snapshot } from "dashboard/data.js";
import { badge, card, el, tile } from "dashboard/dom.js";
import { isFiltered } from "dashboard/filters.js";
import { count, day, dotted, times } from "dashboard/format.js";
import {
  changeColumns,
  changeMetric,
  changeSize,
  changeTone,
  culprit,
  failureColumns,
  isCreep,
  readingOf,
} from "dashboard/incidents.js";
import { absence, isTimed, noiseOf, TIME } from "dashboard/metrics.js";
import { peerCard, peerMatches, peerTile } from "dashboard/peers.js";
import { machineAddress, viewAddress } from "dashboard/state.js";
import { dataTable, numberColumn, pointColumns } from "dashboard/table.js";

const RECENT_COMMITS = 20;
const RECENTLY = `In the last ${RECENT_COMMITS} measured commits`;
const LINES_OF_A_KIND = 3;

/** @param {{track: Track}[]} incidents */
const cases = (incidents) => count(unique(incidents.map(({ track }) => track)).length, "case");

/** @param {Scene} scene */
async function stateOf({ machine, tracks }) {
  const latest = await snapshot(tracks);
  const everyChange = tracks.flatMap((track) => track.changes);
  const changes = everyChange.filter((change) => change.open);
  const failures = sortedBy(
    tracks.flatMap((track) => track.failures),
    (each) => -each.commit.index,
  );
  /** @param {Incident} incident */
  const isRecent = ({ end }) => end.index >= machine.branch.length - RECENT_COMMITS;
  /** @param {string} tone */
  const withTone = (tone) => changes.filter((change) => changeTone(change) === tone);
  /** @param {Change} change */
  const isOursAndWorse = ({ worse, track }) => worse && !track.is_peer;
  return {
    latest,
    failing: failures.filter((failure) => failure.open),
    mended: failures.filter((failure) => !failure.open && isRecent(failure)),
    undone: everyChange.filter((change) =>
      !change.open && change.worse && change.cause === "code" && isRecent(change)
    ),
    regressions: withTone("bad"),
    doubts: withTone("unsure"),
    withUpgrades: withTone("").filter(isOursAndWorse),
    gains: withTone("good").filter(isRecent),
    others: withTone("").filter((change) => isRecent(change) && !isOursAndWorse(change)),
    noisy: latest.filter(({ track, status }) =>
      machine.branch.length > 1 && status === "ok" && !track.is_peer &&
      noiseOf(TIME, track).is_noisy
    ),
  };
}

/** @typedef {Awaited<ReturnType<typeof stateOf>>} State */

/** @param {Scene} scene */
async function render(scene) {
  const state = await stateOf(scene);
  const { latest, failing, regressions, doubts, noisy, gains } = state;
  const matches = peerMatches(scene);
  const unsure = [...doubts, ...noisy, ...state.withUpgrades.filter((each) => each.is_in_doubt)];
  const left = latest.filter((point) =>
    (point.status !== "ok" || point.timer === "interpreter") &&
    !failing.some(({ track }) => track === point.track)
  );
  return [
    headline(scene.machine, state),
    el(
      "div.tiles",
      countTile("Failing", failing, `of ${count(latest.length, "case")}`, "bad"),
      countTile(
        "Open regressions",
        regressions,
        unsure.length ? "confirmed" : largest(regressions),
        "bad",
      ),
      unsure.length > 0 &&
        countTile("Cannot tell", unsure, "too noisy, or not yet settled", "unsure"),
      countTile("Recent gains", gains, largest(gains), "good"),
      matches.length > 0 && peerTile(matches[0]),
    ),
    failureCard("Failing", "No result at their latest run", "Failing since", failing),
    changeCard("Open regressions", "Worse than before, and not yet undone", regressions),
    changeCard("Unconfirmed regressions", "Results of more commits will settle them", doubts),
    changeCard(
      "Worse since the environment changed",
      "To tell an upgrade from the commit, measure the commit before it again",
      state.withUpgrades,
    ),
    failureCard("Recent breaks", `${RECENTLY}, and over now`, "Broke at", state.mended),
    changeCard("Recent regressions", `${RECENTLY}, and over now`, state.undone),
    changeCard("Recent gains", RECENTLY, gains),
    el(
      "div.columns",
      noisy.length > 0 && noiseCard(noisy),
      matches.length > 0 && peerCard(matches),
      left.length > 0 && leftOutCard(left),
    ),
    changeCard("Other changes", "Of the environment, or of unknown direction", state.others),
  ];
}

/** @param {Change[]} changes */
const largestFirst = (changes) => sortedBy(changes, (change) => -changeSize(change));

/**
 * The largest of each metric, runtime leading, then the second of each. Memory moves by larger
 * factors than time, and would crowd out every slowdown.
 * @param {Change[]} changes
 */
function inTurns(changes) {
  const turns = groupBy(largestFirst(changes), (change) => change.column)
    .flatMap((alike) => [...alike.entries()]);
  return rankedBy(turns, ([turn, { column }]) => [-turn, column === TIME.column])
    .map(([, change]) => change);
}

/** Creeps have no one commit, and go together. @template {Change | Failure} T @param {T[]} incidents */
const byCommit = (incidents) => groupBy(incidents, (each) => isCreep(each) || each.commit.index);

/** @param {string} what @param {string} tone @param {Change | Failure} incident */
function newsLine(what, tone, incident) {
  const where = incident.whereabouts ? `, ${incident.whereabouts}` : [" since ", culprit(incident)];
  return el("h2", el(`span.${tone}`, what), where);
}

/**
 * A line for each of the first commits, and one for all the others.
 * @template {Change | Failure} T @param {T[]} incidents @param {string} what @param {string} tone
 * @param {(own: T[]) => HTMLElement} lineOf
 */
function newsOf(incidents, what, tone, lineOf) {
  const groups = byCommit(incidents);
  if (groups.length <= LINES_OF_A_KIND) return groups.map(lineOf);
  const others = groups.slice(LINES_OF_A_KIND - 1);
  const latest = maxBy(others.flat(), ({ end }) => end.index).end;
  const rest = el(
    "h2",
    el(`span.${tone}`, `${cases(others.flat())} ${what}`),
    others.flat().some(({ whereabouts }) => whereabouts)
      ? ` in ${others.length} other ranges of commits, the latest ending at `
      : ` since ${others.length} other commits, the latest being `,
    commitLink(latest),
  );
  return [...groups.slice(0, LINES_OF_A_KIND - 1).map(lineOf), rest];
}

/** @param {Machine} machine @param {State} state */
function headline(machine, { latest, failing, regressions, doubts, withUpgrades, noisy }) {
  /** @param {Change[]} changes @param {string} tone @param {string} maybe */
  const worseSince = (changes, tone, maybe) =>
    newsOf(inTurns(changes), `worse${maybe}`, tone, (own) => {
      // Each metric speaks for itself, or more memory would hide a smaller slowdown.
      const parts = groupBy(largestFirst(own), (change) => change.column).map((alike) =>
        `${cases(alike)}${maybe}: ${alike.length > 1 ? "up to " : ""}${readingOf(alike[0]).text}`
      );
      return newsLine(parts.join("; "), tone, maxBy(own, ({ base }) => -base.index));
    });
  const broken = failing.filter(({ cause }) => cause === "code");
  const news = [
    newsOf(
      broken,
      "failing",
      "bad",
      (own) =>
        newsLine(`${cases(own)} failing`, "bad", own.find((each) => each.whereabouts) ?? own[0]),
    ),
    worseSince(regressions, "bad", ""),
    worseSince(doubts, "unsure", ", unconfirmed"),
  ].flat();
  const excused = failing.filter(({ cause }) => cause !== "code");
  const caveats = present([
    excused.length && `${cases(excused)} failing in a peer, or since the environment changed`,
    machine.branch.length === 1 && "Changes show from the second commit on",
    machine.gap,
    withUpgrades.length && `${cases(withUpgrades)} worse since the environment changed`,
    noisy.length && `${cases(noisy)} too noisy to tell`,
  ]);
  const commit = machine.branch[machine.branch.length - 1];
  const setup = latest.find((point) => point.commit === commit)?.setup ?? [];
  const older = latest.filter((point) => point.commit !== commit);
  const aside = machine.commits.length - machine.branch.length;
  const facts = dotted(
    day(commit.date),
    machine.name,
    ...setup.filter(([name]) => /^(driver|torch|triton)$/.test(name)).map((pair) => pair.join(" ")),
    `${count(machine.branch.length, "commit")} measured`,
    aside && `${aside} more on other branches`,
    older.length && `${cases(older)} last measured at an earlier commit`,
  );
  return el(
    "section.headline",
    isFiltered() && el("span.label", "Among the filtered cases"),
    news,
    caveats.length > 0 && el("h2.unsure", dotted(...caveats)),
    !news.length && !caveats.length && allClear(latest),
    site.machines.filter((other) => other !== machine).map(troubleOn),
    el("p.muted", "Latest commit ", commitLink(commit), ` ${dotted(commit.subject, facts)}`),
  );
}

/** @param {Point[]} latest */
function allClear(latest) {
  const own = latest.filter((point) => isTimed(point) && !point.track.is_peer);
  const noise = Math.max(...own.map(({ track }) => noiseOf(TIME, track).ratio));
  return [
    el("h2.good", "No regression found, and no case failing"),
    noise > 1 && el("p", `A slowdown under ${times(noise)} could hide in the noise.`),
  ];
}

/** @param {Machine} machine */
function troubleOn({ name, changes, failures }) {
  const trouble = [
    ...changes.filter((change) => change.is_regression || change.is_in_doubt),
    ...failures.filter((failure) => failure.open),
  ];
  const link = el("a", { href: machineAddress(name) }, name);
  return trouble.length > 0 && el("p.bad", `${cases(trouble)} worse or failing on `, link);
}

/** @param {Change[]} changes */
function largest(changes) {
  const change = changes.length > 0 && maxBy(changes, changeSize);
  return change ? `largest ${readingOf(change).text}` : "none found";
}

/** @param {string} label @param {{track: Track}[]} found @param {string} detail @param {string} tone */
function countTile(label, found, detail, tone) {
  return found.length ? tile(label, cases(found), detail, tone) : tile(label, "0", detail);
}

/** @param {string} title */
const tableName = (title) => title.toLowerCase().replaceAll(" ", "-");

/** @param {string} title @param {string} subtitle @param {string} when @param {Failure[]} failures */
function failureCard(title, subtitle, when, failures) {
  const table = () => dataTable(tableName(title), failureColumns(when), failures, { limit: 5 });
  return failures.length > 0 && card(title, subtitle, table());
}

/** One row a range of commits, which shows its largest change. @param {string} title @param {string} subtitle @param {Change[]} changes */
function changeCard(title, subtitle, changes) {
  if (!changes.length) return null;
  const groups = groupBy(
    largestFirst(changes),
    (c) => [c.kind === "step" && [c.base.index, c.commit.index], c.column, c.cause, c.worse],
  );
  const others = new Map(groups.map((group) => [group[0], group.length - 1]));
  /** @param {Change} change */
  const show = (change) => {
    const [metric, more] = [changeMetric(change), others.get(change)];
    const at = change.kind === "step" ? change.commit.short : "creep";
    const href = viewAddress("history", { metric: metric.name, at });
    return [
      caseLink(change.track, metric),
      more && el("small", el("a", { href }, `and ${more} more`)),
    ];
  };
  const columns = changeColumns().map((each) => (each.title === "Case" ? { ...each, show } : each));
  const options = { limit: 5, sheet: () => sheetOf(columns, changes) };
  return card(
    title,
    subtitle,
    dataTable(tableName(title), columns, inTurns([...others.keys()]), options),
  );
}

/** @param {Point[]} points */
function noiseCard(points) {
  const title = "Noise in runtime";
  /** @type {Column<Point>[]} */
  const columns = [
    numberColumn(title, (p) => noiseOf(TIME, p.track).ratio, times),
    ...pointColumns(TIME),
  ];
  const subtitle = "A smaller change than this could go unseen. Measure on a quieter machine";
  const table = dataTable("too-noisy", columns, points, { limit: 5, sortBy: title });
  return card("Too noisy to tell", subtitle, table);
}

/** @param {Point[]} points */
function leftOutCard(points) {
  /** @param {Point} point */
  const reason = (point) =>
    point.reason ?? "Correct in Triton's interpreter, whose time means nothing";
  /** @type {Column<Point>[]} */
  const columns = [
    { title: "Status", value: absence, show: (point) => badge(absence(point)) },
    ...pointColumns(),
    { title: "Reason", kind: "wide", value: reason, show: (p) => el("div.reason", reason(p)) },
  ];
  const table = dataTable("not-measured", columns, points, { limit: 5 });
  return card("Skipped or not timed", "At the latest run of each sweep", table);
}

/** @type {View} */
export default { title: "Overview", render };

// What there is to act on, the gravest first. history/findings.py has grouped and ranked it.
import { blame } from "dashboard/changes.js";
import { groupBy, present } from "dashboard/collections.js";
import { commitLink } from "dashboard/controls.js";
import { site, snapshot } from "dashboard/data.js";
import { badge, card, el } from "dashboard/dom.js";
import { isFiltered, onlyFinding } from "dashboard/filters.js";
import { count, day, dotted, noiseText, shorten } from "dashboard/format.js";
import { absence, isTimed, metricNamed, noiseOf, TIME } from "dashboard/metrics.js";
import { peerCard } from "dashboard/peers.js";
import { machineAddress, viewAddress } from "dashboard/state.js";
import { dataTable, numberColumn, pointColumns } from "dashboard/table.js";

const SHOWN = 4; // findings of each kind, before the rest are asked for

/** Each kind's heading, tone and advice. Those without a tone ask for nothing, and start folded. */
const KINDS = {
  failing: ["Failing", "bad"],
  worse: ["Worse", "bad"],
  upgrade: [
    "Worse since an upgrade",
    "unsure",
    "To tell it from the commits that came with it, measure the commit before them again",
  ],
  unconfirmed: ["Unconfirmed", "unsure", "Results of more commits will settle it"],
  excused: ["Not the code's doing: a peer, the machine or an upgrade", ""],
  better: ["Recent gains", ""],
  over: ["Recently over", ""],
};

/** @param {Scene} scene */
async function render(scene) {
  const { machine, tracks } = scene;
  const shown = new Set(tracks);
  const findings = machine.findings.filter((each) => each.tracks.some((one) => shown.has(one)));
  const latest = await snapshot(tracks);
  const own = latest.filter((point) => !point.track.is_peer && !Number.isNaN(point.figures.time));
  const uncompared = own.filter(({ track }) => track.uncompared);
  const noisy = own.filter(({ track }) => track.is_noisy && track.has_history);
  const failing = new Set(
    findings.filter(({ kind }) => kind === "failing").flatMap((f) => f.tracks),
  );
  const left = latest.filter((point) =>
    (point.status !== "ok" || point.timer === "interpreter") && !failing.has(point.track)
  );
  return [
    headline(machine, findings, own, { noisy, uncompared }),
    groupBy(findings, ({ kind, metric }) => [kind, KINDS[kind][1] && metric]).map(section),
    await peerCard(scene),
    pointList("too-noisy", "Too noisy to tell", noisy, [
      numberColumn("Could hide", (point) => noiseOf(TIME, point.track), noiseText),
    ]),
    pointList("not-compared", "Not compared", uncompared, [
      { title: "Why", value: ({ track }) => track.uncompared },
    ]),
    pointList("not-measured", "Skipped or not timed", left, [
      { title: "Status", value: absence, show: (point) => badge(absence(point)) },
      { title: "Reason", kind: "wide", value: reason, show: (p) => el("div.reason", reason(p)) },
    ]),
  ];
}

/** @param {Point} point */
const reason = (point) =>
  point.reason ?? "Correct in Triton's interpreter, whose time means nothing";

/** @param {Finding} finding */
const isGrave = ({ kind }) => KINDS[kind][1] === "bad";

/**
 * @param {Machine} machine @param {Finding[]} findings @param {Point[]} own
 * @param {{noisy: Point[], uncompared: Point[]}} doubts
 */
function headline(machine, findings, own, { noisy, uncompared }) {
  const grave = findings.filter(isGrave).length;
  const unsure = findings.filter(({ kind }) => KINDS[kind][1] === "unsure").length;
  const excused = findings.filter(({ kind }) => kind === "excused");
  const compared = own.filter(({ track }) => track.has_history);
  const caveats = present([
    unsure && `${count(unsure, "possible regression")} to settle`,
    noisy.length && `${count(noisy.length, "case")} too noisy to tell`,
    ...groupBy(uncompared, ({ track }) => track.uncompared)
      .map((some) => `${count(some.length, "case")} not compared: ${some[0].track.uncompared}`),
    !own.length && "None of these cases is a timed kernel of your own",
    machine.gap,
  ]);
  let verdict = el("h2.bad", `${count(grave, "thing")} to act on`);
  if (!grave) {
    if (!compared.length) verdict = el("h2.unsure", "Nothing to compare");
    else if (caveats.length) verdict = el("h2.unsure", "No verdict");
    else if (excused.length) {
      verdict = el("h2.unsure", "No commit is at fault, but not all is well");
    } else verdict = el("h2.good", "No regression found, and no case failing");
  }
  const commit = machine.branch[machine.branch.length - 1];
  const facts = dotted(
    commit.subject,
    day(commit.date),
    `${count(machine.branch.length, "commit")} measured`,
  );
  return el(
    "section.headline",
    isFiltered() && el("span.label", "Among the filtered cases"),
    verdict,
    caveats.length > 0 && el("p.unsure", dotted(...caveats)),
    !grave && !unsure && (excused.length ? el("p", excused[0].title) : allClear(compared)),
    site.machines.filter((other) => other !== machine).map(troubleOn),
    el("p.muted", "Latest commit ", commitLink(commit), ` ${facts}`),
  );
}

/** @param {Point[]} compared */
function allClear(compared) {
  const noise = Math.max(...compared.filter(isTimed).map(({ track }) => noiseOf(TIME, track)));
  const good = `Nothing got worse among ${count(compared.length, "compared case")}`;
  return noise > 1 &&
    el("p", `${good}, though a slowdown under ${noiseText(noise)} could hide in the noise.`);
}

/** @param {Machine} machine */
function troubleOn({ name, findings }) {
  const { length } = findings.filter(({ kind }) => KINDS[kind][1]);
  const link = el("a", { href: machineAddress(name) }, name);
  return length > 0 && el("p.bad", `${count(length, "thing")} to look at on `, link);
}

/** @param {Finding[]} findings of one kind */
function section(findings) {
  const [{ kind, metric }] = findings;
  const [heading, tone, advice] = KINDS[kind];
  const rows = findings.map((finding) => row(finding, tone));
  if (!tone) return folded(`${heading} (${rows.length})`, rows);
  const rest = rows.slice(SHOWN);
  const more = rest.length > 0 && el("details", el("summary", `${rest.length} more`), rest);
  const title = dotted(heading, kind !== "failing" && metricNamed(metric).label.toLowerCase());
  return card(title, advice, rows.slice(0, SHOWN), more);
}

/** @param {string} title @param {Content} content */
const folded = (title, content) => el("details.card", el("summary", title), content);

/** @param {Finding} finding @param {string} tone */
function row(finding, tone) {
  const { title, details, base, end, metric, bisect } = finding;
  const settings = { ...onlyFinding(finding), metric };
  const command = el("code.command", { hidden: "hidden" }, bisect);
  /** Where the clipboard is refused, the command is left selected. @param {MouseEvent} event */
  const copy = async ({ currentTarget }) => {
    command.hidden = false;
    getSelection()?.selectAllChildren(command);
    const isCopied = await navigator.clipboard?.writeText(bisect ?? "").then(
      () => true,
      () => false,
    );
    if (isCopied) /** @type {Element} */ (currentTarget).textContent = "Copied";
  };
  const compare = base && base !== end &&
    viewAddress("compare", {
      ...settings,
      "base-machine": null,
      base: base.short,
      head: end.short,
    });
  return el(
    "article.finding",
    { "data-kind": finding.kind },
    el(
      "div",
      el(`h3.${tone}`, title),
      el("p", blame(finding)),
      el("p.muted", dotted(...details.map((detail) => shorten(detail, 300)))),
      command,
    ),
    el(
      "nav",
      el("a.button", { href: viewAddress("history", settings) }, "Cases"),
      compare && el("a.button", { href: compare }, "Compare"),
      bisect && el("button.button", { onclick: copy }, "Copy bisect"),
    ),
  );
}

/** @param {string} name @param {string} title @param {Point[]} points @param {Column<Point>[]} columns */
function pointList(name, title, points, columns) {
  const options = { limit: 10, sortBy: columns[0].title };
  const table = () => dataTable(name, [...pointColumns(), ...columns], points, options);
  return points.length > 0 && folded(`${title} (${points.length})`, table());
}

/** @type {View} */
export default { title: "Overview", render };

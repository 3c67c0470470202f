// Inputs and links, each tied to settings of the address.
import { isOld, site } from "dashboard/data.js";
import { badge, el } from "dashboard/dom.js";
import { count, day, shorten } from "dashboard/format.js";
import { chosenMetric } from "dashboard/metrics.js";
import { swatch } from "dashboard/palette.js";
import { address, choose, setting, viewAddress, without } from "dashboard/state.js";

/**
 * @param {string} name @param {string} label @param {string[][]} options values and their labels
 * @param {(choice: string) => string[]} resets the settings that a new choice makes meaningless
 */
export function dropdown(name, label, options, value = setting(name) ?? "", resets = () => []) {
  // A shared address may name what these results lack: show it, rather than something else.
  if (!options.some(([option]) => option === value)) options = [...options, [value, value]];
  const select = document.createElement("select");
  select.append(...options.map(([option, text]) => new Option(text, option)));
  Object.assign(select, { id: `choose-${name}`, value });
  select.onchange = () => choose({ ...without(resets(select.value)), [name]: select.value });
  return el("label.field", { "data-setting": name }, el("span.label", label), select);
}

/** @param {string} name @param {string} label @param {Machine} machine @param {string[]} resets */
export function machineDropdown(name, label, machine, resets) {
  const options = site.machines.map((each) => [each.name, each.name]);
  return dropdown(name, label, options, setting(name) ?? machine.name, () => resets);
}

/**
 * @param {string} name @param {string} label @param {Machine} machine @param {Commit} [commit]
 * @param {(choice: string) => string[]} [resets]
 */
export function commitDropdown(name, label, machine, commit, resets) {
  const options = machine.commits.toReversed().map((each) => {
    const note = each.on_branch ? "" : " (other branch)";
    return [each.short, `${each.short}${note}  ${shorten(each.subject, 60) || day(each.date)}`];
  });
  if (name === "commit") options.unshift(["", "Latest results"]);
  return dropdown(name, label, options, commit?.short, resets);
}

/** The metrics that some of these tracks have. @param {Track[]} tracks */
export function metricSwitch(tracks) {
  if (!tracks.some((track) => track.case)) return null;
  const chosen = chosenMetric(tracks);
  const links = site.metrics.map(({ name, label }) => {
    const isChosen = name === chosen.name;
    const isMeasured = tracks.some(({ latest }) => (latest?.figures[name] ?? NaN) >= 0);
    const attributes = { href: address({ metric: name }), "aria-current": isChosen && "true" };
    return (isChosen || isMeasured) && el("a", { id: `metric-${name}`, ...attributes }, label);
  });
  return el("nav.switch", { "aria-label": "Metric" }, links);
}

/**
 * The first few of many panels, and a link that shows more.
 * @template T @param {T[]} items @param {number} pageSize @param {string} noun
 */
export function paged(items, pageSize, noun) {
  const shown = items.slice(0, Math.max(Number(setting("show")) || 0, pageSize));
  const href = address({ show: String(shown.length + 2 * pageSize) });
  const more = el(
    "p.more",
    `${shown.length} of ${count(items.length, noun)} `,
    el("a.button", { id: "show-more", href }, "Show more"),
  );
  return { shown, more: shown.length < items.length && more };
}

/** @param {Commit} commit */
export function commitLink(commit) {
  const hash = el("code", commit.short);
  return commit.url ? el("a", { href: commit.url, target: "_blank", rel: "noopener" }, hash) : hash;
}

/** @param {Point} point */
export const oldBadge = (point) =>
  isOld(point) && [" ", badge(`last measured at ${point.commit.short}`, "unsure")];

/** A case's id, which leads to its history. @param {{track: Track} | Point} point @param {Metric} [metric] */
export function caseLink(point, metric) {
  const { track } = point;
  const settings = { sweep: track.sweep, case: track.id, ...(metric && { metric: metric.name }) };
  const link = el(
    "a.case-id",
    { href: viewAddress("history", settings) },
    track.case && [swatch(track.case.impl), el("span.muted", `${track.sweep}: `)],
    track.id.split(/(?<=[/.])/).map((piece) => [piece, el("wbr")]),
  );
  if (!("figures" in point)) return link;
  return [link, point.concessions.map((each) => [" ", badge(each, "unsure")]), oldBadge(point)];
}

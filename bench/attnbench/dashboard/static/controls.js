// Inputs, each tied to one setting of the address.
"use strict";

/** `options` are [value, label] pairs. `resets` are settings that a new choice makes meaningless. */
function dropdown(name, label, options, { value = setting(name) ?? "", resets = [] } = {}) {
  // A shared address may name what these results lack: show it, rather than something else.
  if (!options.some(([option]) => option === value)) options = [...options, [value, value]];
  const cleared = Object.fromEntries(resets.map((other) => [other, null]));
  const select = el(
    "select",
    { id: `choose-${name}`, onchange: () => choose({ ...cleared, [name]: select.value }) },
    options.map(([option, text]) => el("option", { value: option }, text)),
  );
  select.value = value;
  return el(`label.field.${name}`, el("span.label", label), select);
}

function machineDropdown(name, label, machine, resets) {
  const options = site.machines.map((each) => [each.name, each.name]);
  return dropdown(name, label, options, { value: setting(name) ?? machine.name, resets });
}

/** With no `commit` chosen, it offers the latest results. */
function commitDropdown(name, label, machine, commit) {
  const options = machine.commits.toReversed().map((each) => {
    const note = each.on_branch ? "" : " (other branch)";
    return [each.short, `${each.short}${note}  ${shorten(each.subject, 60) || day(each.date)}`];
  });
  if (name === "commit") options.unshift(["", "Latest results"]);
  return dropdown(name, label, options, { value: commit?.short ?? setting(name) ?? "" });
}

function metricSwitch(tracks) {
  if (!tracks.some((track) => track.case)) return null;
  const chosen = chosenMetric(tracks);
  const link = ({ name, label }) => {
    const current = name === chosen.name ? "true" : null;
    return el(
      "a",
      { id: `metric-${name}`, href: address({ metric: name }), "aria-current": current },
      label,
    );
  };
  const isMeasured = (metric) => tracks.some(({ latest }) => latest && metric.of(latest) != null);
  const offered = METRICS.filter((each) => each === chosen || each.followed || isMeasured(each));
  return el("nav.switch", { "aria-label": "Metric" }, offered.map(link));
}

function filterBar(machine, { withCommit }) {
  const isOneSweep = machine.tracks.every((track) => track.sweep === machine.tracks[0].sweep);
  // There are many features, so each gets a filter only in a sweep that varies it.
  const ofSweep = machine.tracks.filter((track) => isOneSweep || track.sweep === setting("sweep"));
  const dropdowns = FILTERS.map(({ name, label, of, isFeature }) => {
    const values = unique(
      (isFeature ? ofSweep : machine.tracks)
        .map(of)
        .filter((value) => value != null)
        .map(String),
    );
    if (values.length < (isFeature ? 2 : 1) && !setting(name)) return null;
    return dropdown(name, label, [["", "All"], ...values.sort(naturally).map((v) => [v, v])]);
  });
  const search = el("input", {
    id: "choose-case",
    type: "search",
    placeholder: "part of an id",
    value: setting("case"),
    onchange: () => choose({ case: search.value.trim() }),
  });
  const isFiltered = ["case", ...FILTERS.map(({ name }) => name)].some(setting);
  return [
    machineDropdown("machine", "Machine", machine, ["commit", "base", "head", "at"]),
    dropdowns,
    el("label.field.case", el("span.label", "Case"), search),
    withCommit &&
      commitDropdown("commit", "Commit", machine, findCommit(machine, setting("commit"))),
    isFiltered && el("a.button", { href: clearedFilters() }, "Clear"),
  ];
}

/** The first few of many panels, and a link that shows more. */
function paged(items, pageSize, noun) {
  const shown = items.slice(0, Number(setting("show")) || pageSize);
  const href = address({ show: String(shown.length + 2 * pageSize) });
  const more = el(
    "p.more",
    `${shown.length} of ${count(items.length, noun)} `,
    el("a.button", { id: "show-more", href }, "Show more"),
  );
  return [shown, shown.length < items.length && more];
}

function commitLink(commit) {
  const hash = el("code", commit.short);
  return commit.url ? el("a", { href: commit.url, target: "_blank", rel: "noopener" }, hash) : hash;
}

/** A case's id, which leads to its history and may break after any slash or dot. */
function caseLink(track, metric = null) {
  const href = viewAddress("history", { sweep: track.sweep, case: track.id, metric });
  const pieces = track.id.split(/(?<=[/.])/).map((piece) => [piece, el("wbr")]);
  return el(
    "a.case-id",
    { href, title: track.sweep },
    track.case && swatch(track.case.impl),
    pieces,
    track.latest?.concessions.map((concession) => badge(concession)),
  );
}

// Change points in words and table columns, for the views that list them.
"use strict";

const changeSize = ({ ratio }) => (ratio ? Math.abs(Math.log(ratio)) : Infinity);
const changeMetric = (change) => metricOfColumn(change.column);
const changeUnit = (change) => unitOf(changeMetric(change), change.track);

function changeTone(change) {
  if (change.cause !== "code" || change.worse == null) return "";
  return change.worse ? "bad" : "good";
}

function changeVerdict(change) {
  if (change.worse == null) return "direction unknown";
  const metric = changeMetric(change);
  const words = changeUnit(change) === metric.unit ? metric.words : ["better", "worse"];
  return words[Number(change.worse)];
}

/** What a reader must know before blaming the commit. */
function changeNotes(change) {
  const range = `${change.base.short}..${change.end.short}`;
  const among = change.suspects ? `${count(change.suspects, "commit")}, ` : "";
  const isExact = change.suspects === 0 || change.suspects === 1;
  return [
    change.kind === "creep" && `slow creep over ${among}${range}`,
    change.kind === "step" && !isExact && `somewhere in ${among}${range}`,
    change.cause === "environment" ? `environment: ${change.note}` : change.note,
    !change.confirmed && "one result so far",
    !change.open && "since undone",
  ].filter(Boolean);
}

/** How one setup differs from another: ["torch 2.11 → 2.12"]. */
function setupChanges(before, after) {
  const [old, now] = [new Map(before), new Map(after)];
  return unique([...old.keys(), ...now.keys()])
    .filter((name) => old.get(name) !== now.get(name))
    .map((name) => `${name} ${old.get(name) ?? "none"} → ${now.get(name) ?? "none"}`);
}

/** No single commit is to blame for a creep. */
function culprit(change) {
  if (change.kind === "step") return [commitLink(change.commit), ` ${change.commit.subject}`];
  return [commitLink(change.commit), " to ", commitLink(change.end)];
}

/** `changeOf(row)` gives the change that a row is about. */
function changeColumns(changeOf = (row) => row) {
  const of = (read) => (row) => read(changeOf(row));
  return {
    size: {
      title: "Change",
      numeric: true,
      unit: "after / before",
      value: of((change) => change.ratio),
      show: of((change) => [
        badge(relative(change.ratio), changeTone(change)),
        el("small", changeVerdict(change)),
      ]),
    },
    commit: {
      title: "Commit",
      class: "wide",
      value: of(({ commit }) => `${commit.short} ${commit.subject}`.trim()),
      show: of((change) => [culprit(change), el("small", changeNotes(change).join(" · "))]),
    },
    levels: ["before", "after"].map((side) => ({
      title: side === "before" ? "Before" : "After",
      numeric: true,
      value: of((change) => change[side]),
      show: of((change) => quantity(change[side], changeUnit(change))),
    })),
    exported: [
      { title: "Unit", only: "csv", value: of(changeUnit) },
      { title: "Verdict", only: "csv", value: of(changeVerdict) },
      { title: "Notes", only: "csv", value: of((change) => changeNotes(change).join("; ")) },
    ],
  };
}

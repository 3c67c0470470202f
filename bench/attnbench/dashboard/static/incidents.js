// Changes and failures as table columns. The harness has judged them and put them in words.
import { commitLink } from "dashboard/controls.js";
import { exported, originColumns } from "dashboard/csv.js";
import { badge, el } from "dashboard/dom.js";
import { dotted, quantity } from "dashboard/format.js";
import { metricFor, metricNamed } from "dashboard/metrics.js";
import { caseColumn } from "dashboard/table.js";

/** @param {{ratio: number | null}} change */
export const changeSize = ({ ratio }) => (ratio ? Math.abs(Math.log(ratio)) : 1000);

/** The metric that was measured. @param {Change} change */
export const changeMetric = (change) => metricNamed(Object.keys(change.readings)[0]);

/** @param {Change} change @param {Metric} metric */
export const readingOf = (change, metric = changeMetric(change)) => change.readings[metric.name];

/** @param {Change} change */
export function changeTone({ cause, worse, confirmed }) {
  if (cause !== "code" || worse == null) return "";
  return worse ? (confirmed ? "bad" : "unsure") : "good";
}

/** @param {Change | Failure} incident */
export const isCreep = (incident) => "kind" in incident && incident.kind === "creep";

/** @param {Incident} incident */
export const notesOn = ({ whereabouts, notes }) => dotted(whereabouts, ...notes);

/** @param {Incident} incident */
export const culprit = ({ commit }) => [commitLink(commit), ` ${commit.subject}`];

/** Where several commits are suspect, the subject of one would read as blame. @param {Incident} incident */
function blame(incident) {
  const { whereabouts, notes } = incident;
  return [whereabouts || culprit(incident), el("small", dotted(...notes))];
}

/** @param {string} title @returns {Column<Change | Failure>[]} */
function blameColumns(title) {
  return [
    {
      title,
      kind: "wide",
      only: "page",
      value: ({ commit }) => commit.index,
      show: blame,
    },
    ...originColumns((/** @type {Incident} */ incident) => incident),
    exported("Subject", ({ commit }) => commit.subject),
    exported("Notes", notesOn),
  ];
}

/** @param {Metric} [metric] by default, each change's own @returns {Column<Change>[]} */
export function changeColumns(metric) {
  /** @param {Change} change */
  const read = (change) => readingOf(change, metric);
  /** @param {Change} change */
  const metricOf = (change) => metricFor(metric ?? changeMetric(change), change.track);
  /** @param {string} title @param {"before" | "after"} side @returns {Column<Change>} */
  const level = (title, side) => ({
    title,
    kind: "number",
    value: (change) => read(change)[side],
    show: (change) => quantity(read(change)[side], metricOf(change).unit),
  });
  return [
    {
      title: "Change",
      kind: "number",
      unit: "after / before",
      value: (
        change,
      ) => (read(change).before > 0 ? read(change).after / read(change).before : null),
      show: (change) => badge(read(change).text, changeTone(change)),
    },
    ...blameColumns("Commit"),
    caseColumn((change) => change.track, metric),
    level("Before", "before"),
    level("After", "after"),
    exported("Commit before", (change) => change.base.hash),
    exported("Metric", (change) => metricOf(change).label),
    exported("Unit", (change) => metricOf(change).unit),
    exported("Verdict", (change) => read(change).text),
  ];
}

/** @param {string} title of the commit's column @returns {Column<Failure>[]} */
export function failureColumns(title) {
  return [
    {
      title: "Status",
      value: (failure) => failure.status,
      show: ({ status, open }) => badge(status, open ? "bad" : ""),
    },
    ...blameColumns(title),
    caseColumn((failure) => failure.track),
    {
      title: "Reason",
      kind: "wide",
      value: (failure) => failure.reason,
      show: (failure) => el("div.reason", failure.reason),
    },
  ];
}

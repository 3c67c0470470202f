// Change points as a table. The harness has judged them and put them in words.
import { commitLink } from "dashboard/controls.js";
import { exported, originColumns } from "dashboard/csv.js";
import { badge, el } from "dashboard/dom.js";
import { dotted, quantity } from "dashboard/format.js";
import { metricFor } from "dashboard/metrics.js";
import { caseColumn } from "dashboard/table.js";

/** @param {{ratio: number | null}} change */
export const changeSize = ({ ratio }) => (ratio ? Math.abs(Math.log(ratio)) : 1000);

/** @param {Change} change */
export function changeTone({ cause, worse, confirmed }) {
  if (cause !== "code" || worse == null) return "";
  return confirmed ? (worse ? "bad" : "good") : "unsure";
}

/** A rate is coloured by the time, so it names the time's change where that differs. @param {Change} change @param {Metric} metric */
export function changeText({ readings }, metric) {
  const [{ text }, measured] = [readings[metric.name], Object.values(readings)[0].text];
  return text === measured ? text : `${text}, ${measured}`;
}

/** Where several commits are suspect, the subject of one would read as blame. @param {{whereabouts: string, end: Commit}} event */
export const blame = ({ whereabouts, end }) => whereabouts || [commitLink(end), ` ${end.subject}`];

/** @param {Metric} metric @returns {Column<Change>[]} */
export function changeColumns(metric) {
  /** @param {Change} change */
  const read = (change) => change.readings[metric.name];
  /** @param {string} title @param {"before" | "after"} side @returns {Column<Change>} */
  const level = (title, side) => ({
    title,
    kind: "number",
    value: (change) => read(change)[side],
    show: (change) => quantity(read(change)[side], metricFor(metric, change.track).unit),
  });
  return [
    {
      title: "Change",
      kind: "number",
      unit: "after / before",
      value: (each) => (read(each).before > 0 ? read(each).after / read(each).before : null),
      show: (change) => badge(changeText(change, metric), changeTone(change)),
    },
    {
      title: "Commit",
      kind: "wide",
      only: "page",
      value: ({ commit }) => commit.index,
      show: (change) => [blame(change), el("small", dotted(...change.notes))],
    },
    ...originColumns((/** @type {Change} */ change) => change),
    exported("Subject", ({ commit }) => commit.subject),
    exported("Notes", ({ whereabouts, notes }) => dotted(whereabouts, ...notes)),
    caseColumn((change) => change, metric),
    level("Before", "before"),
    level("After", "after"),
    exported("Commit before", (change) => change.base.hash),
    exported("Metric", (change) => metricFor(metric, change.track).label),
    exported("Unit", (change) => metricFor(metric, change.track).unit),
    exported("Verdict", (change) => read(change).text),
  ];
}

// The bar above every view, and the tracks that pass it.
import { naturally, unique } from "dashboard/collections.js";
import { commitDropdown, dropdown, machineDropdown } from "dashboard/controls.js";
import { findCommit, site } from "dashboard/data.js";
import { el, fill } from "dashboard/dom.js";
import { address, OF_ONE_MACHINE, pin, setting, without } from "dashboard/state.js";

/** @type {{name: string, label: string, of: (track: Track) => unknown, isFeature?: boolean, needsTwo?: boolean}[]} */
const FILTERS = [
  { name: "sweep", label: "Sweep", of: (track) => track.sweep },
  { name: "op", label: "Operator", of: (track) => track.case?.op, needsTwo: true },
  { name: "impl", label: "Impl", of: (track) => track.case?.impl },
  { name: "pass", label: "Pass", of: (track) => track.case?.pass_ },
  { name: "dtype", label: "dtype", of: (track) => track.case?.dtype },
];
for (const label of site.choices) {
  // A user's axis may be called "view", or like any other setting of the page.
  const name = site.own_axes.includes(label) ? `axis-${label}` : label;
  FILTERS.push({ name, label, of: (track) => track.case?.choices[label] });
}
for (const name of site.features) {
  /** @param {Track} track */
  const of = (track) => track.case && (track.case.features[name] ?? "off");
  FILTERS.push({ name, label: name, of, isFeature: true, needsTwo: true });
}
const NAMES = ["case", "finding", ...FILTERS.map(({ name }) => name)];

export const isFiltered = () => NAMES.some(setting);
export const clearedFilters = () => address(without([...NAMES, "commit"]));

/** The settings that pick its cases, and no others. @param {Finding} finding */
export const onlyFinding = ({ id }) => ({ ...without(NAMES), finding: id });

/** @param {Machine} machine */
const chosenFinding = ({ findings }) => findings.find(({ id }) => id === setting("finding"));

/** A whole id picks that case alone, and other text the ids that hold it. @param {Track[]} tracks */
export function filtered(tracks) {
  for (const { name, of } of FILTERS) {
    const wanted = setting(name);
    if (wanted) tracks = tracks.filter((track) => String(of(track)) === wanted);
  }
  if (setting("finding")) {
    /** @param {Track} track */
    const nameOf = ({ name, id }) => `${name}/${id}`;
    const own = site.machines.flatMap((each) => chosenFinding(each)?.tracks ?? []);
    const names = new Set(own.map(nameOf));
    tracks = tracks.filter((track) => names.has(nameOf(track)));
  }
  const text = setting("case");
  if (!text) return tracks;
  const exact = tracks.filter((track) => track.id === text);
  if (exact.length) return exact;
  return tracks.filter((track) => track.id.toLowerCase().includes(text.toLowerCase()));
}

/**
 * Fills the bar, and returns what brings it up to date. The search box is never replaced, and acts
 * as one types: acting when it loses focus would redraw the page under the click that took it.
 * @param {HTMLElement} bar @param {() => void} redraw
 */
export function filterBar(bar, redraw) {
  const search = document.createElement("input");
  Object.assign(search, { id: "choose-case", type: "search", placeholder: "part of an id" });
  search.oninput = () => {
    pin({ case: search.value.trim() });
    redraw();
  };
  const [before, after] = [el("div.fields"), el("div.fields")];
  fill(bar, before, el("label.field.case", el("span.label", "Case"), search), after);

  /** @param {Machine} machine @param {View} view */
  return (machine, view) => {
    if (search.value.trim() !== (setting("case") ?? "")) search.value = setting("case") ?? "";
    fill(
      before,
      machineDropdown("machine", "Machine", machine, OF_ONE_MACHINE),
      dropdowns(machine),
    );
    fill(
      after,
      view.atCommit &&
        commitDropdown("commit", "Commit", machine, findCommit(machine, setting("commit"))),
      isFiltered() && el("a.button", { href: clearedFilters() }, "Clear"),
      setting("finding") &&
        el(
          "p.chosen",
          `Only the cases of: ${
            chosenFinding(machine)?.title ?? "a finding that these results no longer have"
          }`,
        ),
    );
  };
}

/** @param {Machine} machine */
function dropdowns({ tracks }) {
  const isOneSweep = tracks.every((track) => track.sweep === tracks[0].sweep);
  // There are many features, so each gets a filter only in a sweep that varies it.
  const ofSweep = tracks.filter((track) => isOneSweep || track.sweep === setting("sweep"));
  return FILTERS.map(({ name, label, of, isFeature, needsTwo }) => {
    const found = (isFeature ? ofSweep : tracks).map(of).filter((value) => value != null);
    const values = unique(found.map(String)).sort(naturally);
    if (values.length < (needsTwo ? 2 : 1) && !setting(name)) return null;
    return dropdown(name, label, [["", "All"], ...values.map((value) => [value, value])]);
  });
}

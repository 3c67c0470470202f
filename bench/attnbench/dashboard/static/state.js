// All that the reader has chosen lives after the # of the address, so that any view can be shared.
"use strict";

const setting = (name) => new URLSearchParams(location.hash.slice(1)).get(name) || null;

/** The address of this page with some settings changed; null removes one. */
function address(changes, keep = () => true) {
  const current = [...new URLSearchParams(location.hash.slice(1))].filter(([name]) => keep(name));
  const settings = new Map([...current, ...Object.entries(changes)]);
  return `#${new URLSearchParams([...settings].filter(([, value]) => value))}`;
}

/** Another view, with the filters kept and this view's own settings dropped. */
function viewAddress(view, changes = {}) {
  const shared = ["view", "machine", "case", ...FILTERS.map((filter) => filter.name)];
  return address({ view, ...changes }, (name) => shared.includes(name));
}

function choose(changes) {
  location.hash = address(changes);
}

const FILTERS = [
  { name: "sweep", label: "Sweep", of: (track) => track.sweep },
  { name: "impl", label: "Impl", of: (track) => track.case?.impl },
  { name: "pass", label: "Pass", of: (track) => track.case?.pass_ },
  { name: "dtype", label: "dtype", of: (track) => track.case?.dtype },
  { name: "d", label: "d", of: (track) => track.case?.head_dim },
  { name: "causal", label: "Causal", of: (track) => track.case?.causal },
];

/** One for each feature that some case has on. */
function addFilters(features) {
  for (const name of features) {
    const of = (track) => track.case && (track.case.features[name] ?? "off");
    FILTERS.push({ name, label: name, of, isFeature: true });
  }
}

/** A case's whole id picks that case alone, and any other text picks the ids that hold it. */
function filtered(tracks, { ignoring = [] } = {}) {
  for (const { name, of } of FILTERS) {
    const wanted = !ignoring.includes(name) && setting(name);
    if (wanted) tracks = tracks.filter((track) => String(of(track)) === wanted);
  }
  const text = setting("case");
  if (!text) return tracks;
  const exact = tracks.filter((track) => track.id === text);
  const holdsText = (track) => track.id.toLowerCase().includes(text.toLowerCase());
  return exact.length ? exact : tracks.filter(holdsText);
}

const clearedFilters = () => address({}, (name) => ["view", "machine"].includes(name));

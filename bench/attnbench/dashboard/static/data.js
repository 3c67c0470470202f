// The results, as payload.py wrote them. A machine has commits, tracks (one a case) and changes.
// A point is one result: {track, commit, value, low, high}, each metric's figure, and its facts.
"use strict";

const site = { machines: [] };

function receiveSummary(summary) {
  Object.assign(site, summary);
  addMetrics(site.metrics);
  addFilters(site.features);
  for (const machine of site.machines) {
    machine.commits.forEach((commit, index) => {
      Object.assign(commit, { index, short: commit.hash.slice(0, 8) });
    });
    machine.branch = machine.commits.filter((commit) => commit.on_branch);
    for (const track of machine.tracks) {
      // A plain asv project has no sweeps, so its top modules stand in for them.
      const sweep = track.case ? track.name : track.name.split(".")[0];
      Object.assign(track, { machine, sweep, changes: [] });
      track.latest &&= pointOf(track, track.latest, 0);
    }
    for (const change of machine.changes) {
      change.track = machine.tracks[change.track];
      for (const key of ["base", "commit", "end"]) change[key] = machine.commits[change[key]];
      change.track.changes.push(change);
    }
    markCurrent(machine.tracks);
  }
}

/** A case that its sweep's latest run left out has been dropped from the sweep. */
function markCurrent(tracks) {
  const onBranch = tracks.filter((track) => track.latest);
  for (const sweep of groupBy(onBranch, (track) => track.sweep)) {
    const newest = maxBy(sweep, (track) => track.latest.commit.index).latest.commit;
    for (const track of sweep) track.isCurrent = track.latest.commit === newest;
  }
}

function receivePoints({ machine, tracks }) {
  for (const [index, stored] of Object.entries(tracks)) {
    site.machines[machine].tracks[index].stored = stored;
  }
}

function pointOf(track, stored, row) {
  const commit = track.machine.commits[stored.commits[row]];
  const point = { track, commit, ...stored.distinct_facts[stored.facts[row]] };
  for (const [name, column] of Object.entries(stored.columns)) {
    point[name] = Array.isArray(column) ? column[row] : column;
  }
  return point;
}

const loadedScripts = new Map();

function loadScript(path) {
  const { assets, stamp } = document.documentElement.dataset;
  const load = (resolve, reject) => {
    const onerror = () => reject(new Error(`${assets}/${path} did not load`));
    document.head.append(
      el("script", { src: `${assets}/${path}?${stamp}`, onload: resolve, onerror }),
    );
  };
  if (!loadedScripts.has(path)) loadedScripts.set(path, new Promise(load));
  return loadedScripts.get(path);
}

const loadTracks = (tracks) =>
  Promise.all(tracks.map(({ chunk }) => loadScript(`data/${chunk}.js`)));

/** A track's points on the branch, oldest first. Needs `loadTracks`. */
function series(track) {
  const points = track.stored.commits.map((_, row) => pointOf(track, track.stored, row));
  return points.filter((point) => point.commit.on_branch);
}

/** Each track's point at a commit; with no commit, its latest. */
async function snapshot(tracks, commit) {
  if (!commit) return tracks.filter((track) => track.isCurrent).map((track) => track.latest);
  await loadTracks(tracks);
  return tracks.flatMap((track) => {
    const row = track.stored.commits.lastIndexOf(commit.index);
    return row < 0 ? [] : [pointOf(track, track.stored, row)];
  });
}

const findMachine = (name) => site.machines.find((machine) => machine.name === name);
const findCommit = (machine, hash) => hash && machine.commits.find((c) => c.hash.startsWith(hash));
const isPeer = (impl) => site.peers.includes(impl);

// The results. The summary comes with the page, and other points load when a view asks for them.
import { groupBy, unique, upTo } from "dashboard/collections.js";
import { byId, el } from "dashboard/dom.js";

/** What a script of data left on its own element. @param {HTMLElement} script */
const dataOf = (script) => Reflect.get(script, "data");

/** @type {Site} */
export const site = linkUp(JSON.parse(dataOf(byId("summary"))));

/** Turns the summary's indices into objects. @param {ReturnType<JSON["parse"]>} summary */
function linkUp(summary) {
  for (const [index, machine] of summary.machines.entries()) {
    Object.assign(machine, { index, branch: [] });
    for (const [index, commit] of machine.commits.entries()) {
      Object.assign(commit, { index, short: commit.hash.slice(0, 8) });
      if (commit.on_branch) machine.branch.push(commit);
    }
    for (const [index, track] of machine.tracks.entries()) {
      // A plain asv project has no sweeps, so its top modules stand in for them.
      const sweep = track.case ? track.name : track.name.split(".")[0];
      Object.assign(track, { index, machine, sweep, changes: [], failures: [] });
      track.latest = track.recent && pointOf(track, track.recent, track.recent.commits.length - 1);
    }
    for (const list of ["changes", "failures"]) {
      for (const incident of machine[list]) {
        incident.track = machine.tracks[incident.track];
        for (const key of ["base", "commit", "end"]) incident[key] = machine.commits[incident[key]];
        incident.track[list].push(incident);
      }
    }
  }
  return summary;
}

/** @param {Track} track @param {Stored} stored @param {number} row @returns {Point} */
function pointOf(track, stored, row) {
  /** @type {Record<string, number>} */
  const figures = {};
  for (const name in stored.figures) {
    const column = stored.figures[name];
    figures[name] = (Array.isArray(column) ? column[row] : column) ?? NaN;
  }
  return {
    ...stored.distinct_facts[stored.facts[row]],
    track,
    commit: track.machine.commits[stored.commits[row]],
    case: track.case,
    figures,
    kernel_seconds: stored.kernel_seconds?.[row] ?? [],
  };
}

/** @type {Map<string, Promise<Record<number, string | Stored | undefined>>>} */
const chunks = new Map();

/** @param {Track} track @param {number} part @returns {Promise<Stored | null>} */
async function loadPart(track, part) {
  const { assets, stamp } = document.documentElement.dataset;
  const group = Math.floor(track.index / site.chunk.tracks);
  const path = `${assets}/data/${track.machine.index}-${group}-${part}.js`;
  const chunk = chunks.get(path) ?? new Promise((resolve, reject) => {
    const script = el("script", { src: `${path}?${stamp}` });
    script.onload = () => resolve(dataOf(script));
    script.onerror = () => reject(new Error(`${path} did not load`));
    document.head.append(script);
  });
  chunks.set(path, chunk);
  const parts = await chunk;
  const own = parts[track.index];
  return typeof own === "string" ? (parts[track.index] = JSON.parse(own)) : own ?? null;
}

/** @param {number} commit */
const partOf = (commit) => Math.floor(commit / site.chunk.commits);

/**
 * Some of a track's points, among them any at this commit. The summary's own need no loading.
 * @param {Track} track @param {number} commit
 */
function pointsAround(track, commit) {
  const { recent, machine } = track;
  const isRecent = recent && recent.commits[0] <= commit && commit < machine.branch.length;
  return isRecent ? Promise.resolve(recent) : loadPart(track, partOf(commit));
}

/** A track's points on the branch, oldest first. @param {Track} track */
export async function series(track) {
  const parts = upTo(0, partOf(track.machine.branch.length - 1));
  return (await Promise.all(parts.map((part) => loadPart(track, part))))
    .flatMap((stored) => stored?.commits.map((_, row) => pointOf(track, stored, row)) ?? [])
    .filter((point) => point.commit.on_branch);
}

/**
 * Each track's point at a commit. With no commit, the latest of those that are still measured.
 * @param {Track[]} tracks @param {Commit} [commit]
 */
export async function snapshot(tracks, commit) {
  if (!commit) return tracks.flatMap((track) => (track.is_current && track.latest) || []);
  const parts = await Promise.all(tracks.map((track) => pointsAround(track, commit.index)));
  return parts.flatMap((stored, at) => {
    const row = stored?.commits.lastIndexOf(commit.index) ?? -1;
    return stored && row >= 0 ? [pointOf(tracks[at], stored, row)] : [];
  });
}

/**
 * The latest commit of the branch before this one at which any of the tracks has a result.
 * It looks two parts back at most, as cases that are all new would load the whole history.
 * @param {Track[]} tracks @param {Commit} commit
 */
export async function measuredBefore(tracks, commit) {
  const branch = tracks[0]?.machine.branch ?? [];
  const end = Math.min(commit.index, branch.length);
  for (const last of [end - 1, partOf(end - 1) * site.chunk.commits - 1].filter((at) => at >= 0)) {
    const parts = await Promise.all(tracks.map((track) => pointsAround(track, last)));
    const found = parts.flatMap((stored) => stored?.commits.findLast((at) => at < end) ?? []);
    if (found.length) return branch[Math.max(...found)];
  }
}

/** @param {Point} point @returns {point is CasePoint} */
export const hasCase = (point) => point.case !== null;

/** @param {string | null} name */
export const findMachine = (name) => site.machines.find((machine) => machine.name === name);

/** @param {Machine} machine @param {string | null} hash */
export function findCommit(machine, hash) {
  return hash ? machine.commits.find((commit) => commit.hash.startsWith(hash)) : undefined;
}

/** The machines and commits that the points are of. @param {Point[]} points */
export function provenance(points) {
  const byMachine = groupBy(points, ({ track }) => track.machine.name).map((own) => {
    const commits = unique(own.map(({ commit }) => commit)).sort((a, b) => a.index - b.index);
    const hashes = commits.map(({ short }) => short);
    const span = hashes.length > 3 ? `${hashes[0]}..${hashes.at(-1)}` : hashes.join(", ");
    return `${span} on ${own[0].track.machine.name}`;
  });
  return byMachine.join("; ");
}

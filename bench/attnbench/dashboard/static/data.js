// The results. The summary comes with the page, and other points load when a view asks for them.
import { groupBy, unique, upTo } from "dashboard/collections.js";
import { byId, el } from "dashboard/dom.js";

/** What a script of data left on its own element. @param {HTMLElement} script */
const dataOf = (script) => Reflect.get(script, "data");

/** @type {Site} */
export const site = linkUp(JSON.parse(dataOf(byId("summary"))));

/** Turns the summary's indices into objects. @param {Plain} summary */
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
      Object.assign(track, { index, machine, sweep, changes: [] });
      const { recent } = track;
      track.latest = recent && asLatest(pointOf(track, recent, recent.commits.length - 1));
    }
    for (const event of [...machine.changes, ...machine.findings]) {
      for (const key of ["base", "commit", "end"]) event[key] = machine.commits[event[key]];
      if (event.tracks) {
        event.tracks = event.tracks.map((/** @type {number} */ at) => machine.tracks[at]);
      } else (event.track = machine.tracks[event.track]).changes.push(event);
    }
  }
  return summary;
}

/** @param {Track} track @param {Stored} stored @param {number} row @returns {Point} */
function pointOf(track, stored, row) {
  /** @param {Values} column */
  const valueOf = (column) => (Array.isArray(column) ? column[row] : column) ?? NaN;
  /** @type {Record<string, number>} */
  const figures = {};
  for (const name in stored.figures) figures[name] = valueOf(stored.figures[name]);
  return {
    ...stored.distinct_facts[stored.facts[row]],
    track,
    commit: track.machine.commits[stored.commits[row]],
    case: track.case,
    figures,
    margins: (column) => stored.margins[column].map(valueOf),
    kernel_seconds: stored.kernel_seconds?.[row] ?? [],
  };
}

/** @param {string} name one of the site's files @returns {Promise<HTMLElement>} */
export function loadScript(name) {
  const { assets, stamp } = document.documentElement.dataset;
  return new Promise((resolve, reject) => {
    const script = el("script", { src: `${assets}/${name}?${stamp}` });
    script.onload = () => resolve(script);
    script.onerror = () => reject(new Error(`${assets}/${name} did not load`));
    document.head.append(script);
  });
}

/** @type {Record<string, Promise<Plain>>} */
const chunks = {};

/** A part of a chunk, which is parsed at its first use. @param {string} name @param {number} key */
async function load(name, key) {
  const parts = await (chunks[name] ??= loadScript(`data/${name}.js`).then(dataOf));
  return typeof parts[key] === "string"
    ? (parts[key] = JSON.parse(parts[key]))
    : parts[key] ?? null;
}

/** @param {Track} track @param {number} part @returns {Promise<Stored | null>} */
function loadPart({ machine, index }, part) {
  return load(`${machine.index}-${Math.floor(index / site.chunk.tracks)}-${part}`, index);
}

/**
 * With no commit, each at the latest commit that has it.
 * @param {Machine} machine @param {Commit} [commit] @returns {Promise<Machine["standings"]>}
 */
export function standingsAt({ index, standings }, commit) {
  return commit
    ? load(`${index}-standings-${partOf(commit.index)}`, commit.index)
    : Promise.resolve(standings);
}

/** @param {Machine} machine @returns {Promise<Step[]>} */
export const stepsOf = ({ index }) => load(`${index}-steps`, 0);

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

/** As one that is shown for the latest, which must say if it is older. @param {Point} point */
export function asLatest(point) {
  return { ...point, is_old: point.commit.index < point.track.machine.branch.length - 1 };
}

/** @param {Point} point */
export const isOld = (point) => Boolean(point.is_old);

/** The machines and commits that the points are of. @param {Point[]} points */
export function provenance(points) {
  const byMachine = groupBy(points, ({ track }) => track.machine.name).map((own) => {
    const commits = unique(own.map(({ commit }) => commit)).sort((a, b) => a.index - b.index);
    const hashes = commits.map(({ short }) => short);
    const span = hashes.length > 3 ? `${hashes[0]}..${hashes.at(-1)}` : hashes.join(", ");
    return `${span} on ${own[0].track.machine.name}`;
  });
  const age = points.some(isOld)
    ? `, ${points.every(isOld) ? "" : "in part "}before the latest commit`
    : "";
  return `${byMachine.join("; ")}${age}`;
}

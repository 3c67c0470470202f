// Our speed against each peer's, for the overview.
"use strict";

/** Each of our implementations against each peer, over the problems that both ran. */
function peerMatches(machine, tracks) {
  const isTimed = (track) =>
    track.isCurrent && track.latest.value && track.case?.knobs.length === 0;
  const timed = machine.tracks.filter(isTimed);
  const isBaseline = ({ case: { impl } }) => isPeer(impl) || impl === "naive";
  // Where none of ours is timed, as on a CPU, naive is what there is to compare.
  const isOurs = timed.every(isBaseline) ? (t) => !isPeer(t.case.impl) : (t) => !isBaseline(t);
  const shown = new Set(tracks);
  const pairs = groupBy(timed, (track) => [track.sweep, track.case.problem]).flatMap((group) => {
    const peers = group.filter((track) => !isOurs(track));
    const all = group.filter(isOurs).flatMap((ours) => peers.map((peer) => ({ ours, peer })));
    return all.filter(({ ours, peer }) => shown.has(ours) || shown.has(peer));
  });
  const cases = (impl) => timed.filter((track) => track.case.impl === impl).length;
  const passes = ["forward", "backward", "both"];
  const order = ({ pass }) => (passes.includes(pass) ? passes.indexOf(pass) : passes.length);
  return groupBy(pairs, ({ ours: { case: c }, peer }) => [
    c.impl,
    peer.case.impl,
    c.pass_,
    c.device,
  ])
    .map((group) => {
      const speedups = group.map(({ ours, peer }) => peer.latest.value / ours.latest.value);
      const [{ ours, peer }] = group;
      return {
        ours: ours.case.impl,
        concessions: unique(group.flatMap((pair) => pair.ours.latest.concessions)),
        peer: peer.case.impl,
        pass: ours.case.device === "cpu" ? `${ours.case.pass_}, CPU` : ours.case.pass_,
        rank: cases(ours.case.impl),
        cases: group.length,
        mean: geometricMean(speedups),
        least: Math.min(...speedups),
        most: Math.max(...speedups),
      };
    })
    .sort((a, b) => b.rank - a.rank || order(a) - order(b) || a.mean - b.mean);
}

function peerTile([closest]) {
  const detail = [closest.pass, `mean of ${count(closest.cases, "case")}`, ...closest.concessions];
  return tile(`${closest.ours} against ${closest.peer}`, times(closest.mean), detail.join(", "));
}

/** The range and the mean, on a logarithmic scale from ¼× to 4×. */
function speedBar({ peer, least, mean, most }) {
  const place = (ratio) => 50 + 25 * Math.max(-2, Math.min(2, Math.log2(ratio)));
  const range = `left:${place(least)}%;right:${100 - place(most)}%`;
  return el(
    "div.speed",
    { style: `color:${lookOf(peer).color}`, "aria-hidden": "true" },
    el("span.range", { style: range }),
    el("span.mean", { style: `left:${place(mean)}%` }),
  );
}

function peerCard(matches) {
  const exported = (title, key) => ({ title, only: "csv", value: (match) => match[key] });
  const columns = [
    { title: "Ours", value: (m) => m.ours, show: (m) => [implName(m.ours), el("small", [m.pass, ...m.concessions].join(", "))] },
    exported("Pass", "pass"),
    {
      title: "Peer",
      value: (m) => m.peer,
      show: (m) => [implName(m.peer), el("small", count(m.cases, "case"))],
    },
    { title: "Slower | faster", class: "bar", only: "page", value: (m) => m.mean, show: speedBar },
    {
      title: "Speed-up",
      numeric: true,
      value: (m) => m.mean,
      show: (m) => [el("b", times(m.mean)), el("small", `${times(m.least)} to ${times(m.most)}`)],
    },
    exported("Least", "least"),
    exported("Most", "most"),
    exported("Cases", "cases"),
  ];
  const subtitle = "The peer's time over ours: geometric mean and range";
  return card("Against each peer", subtitle, dataTable("peers", columns, matches, { limit: 6 }));
}

// One chart a problem, across commits, with a line for each implementation.
"use strict";
{
  const CHARTS_A_PAGE = 4;

  async function render({ machine, tracks }) {
    const metric = chosenMetric(tracks);
    const at = setting("at"); // narrows the view to the changes of one commit, or to creep
    const isAt = (c) => !at || (c.kind === "step" ? c.commit.hash.startsWith(at) : at === "creep");
    const changesOf = (track) => track.changes.filter((c) => c.column === metric.column && isAt(c));
    // Regressions come first, then charts with peers to set beside ours, then the largest changes.
    const weight = (change) => Math.min(changeSize(change), 9) + (change.is_regression ? 1000 : 0);
    const interest = (group) =>
      10 * group.length + Math.max(0, ...group.flatMap(changesOf).map(weight));

    const problem = ({ sweep, id, case: c }) => (c ? [sweep, c.problem, c.knobs] : id);
    const groups = groupBy(
      tracks.filter((track) => track.latest),
      problem,
    )
      .filter((group) => !at || group.flatMap(changesOf).length > 0)
      .sort((a, b) => interest(b) - interest(a));
    const [shown, more] = paged(groups, CHARTS_A_PAGE, "chart");
    await loadTracks(shown.flat());

    return [
      el(
        "div.toolbar",
        metricSwitch(tracks),
        at && el("a.button", { href: address({ at: null }) }, `Only changes at: ${at} ✕`),
        el(
          "p.muted",
          "▲▼ change point · band: middle half of the samples · dotted: new environment",
        ),
      ),
      el(
        "div.columns",
        shown.map((group) => panel(machine, group, metric)),
      ),
      more,
      changeTable(tracks.flatMap(changesOf), metric),
    ];
  }

  function panel(machine, tracks, metric) {
    const [first] = tracks;
    const lines = tracks.map(series);
    const points = lines.flat();
    const title = first.case ? first.case.title : first.id;
    const subtitle = panelSubtitle(first, metric, points);
    if (points.every((point) => metric.of(point) == null)) {
      const why = unique(points.map((point) => point.reason ?? absence(point))).join("; ");
      return card(title, subtitle, el("p.nothing", `Nothing to plot: ${why}`));
    }
    return card(title, subtitle, timeline(machine, lines, metric, title));
  }

  function panelSubtitle(track, metric, points) {
    const better = betterOf(metric, track);
    const timed = points.filter((point) => point.value);
    const sources = groupBy(timed, (point) => point.bytes_source).map((group) => {
      const impls = unique(group.map((point) => point.track.case?.impl)).join(", ");
      return `bytes: ${group[0].bytes_source} (${impls})`;
    });
    const parts = track.case
      ? [track.sweep, describeBatch(track.case), describeKnobs(track.case.knobs)]
      : [];
    parts.push(better ? `${better} is better` : `direction unknown for the unit "${track.unit}"`);
    return [...parts, ...(metric.name === "bandwidth" ? sources : [])].filter(Boolean).join(" · ");
  }

  function changeTable(changes, metric) {
    if (!metric.followed) return null;
    const subtitle = `In ${metric.column === "value" ? "the measured figure" : metric.title}, newest first`;
    if (!changes.length) return card("Change points", subtitle, el("p.nothing", "None."));
    const { size, commit, levels, exported } = changeColumns();
    const cases = caseColumns(
      (change) => change.track,
      () => metric.name,
    );
    const rows = changes.toSorted(
      (a, b) => b.end.index - a.end.index || changeSize(b) - changeSize(a),
    );
    const columns = [size, commit, ...cases, ...levels, ...exported];
    return card(
      "Change points",
      subtitle,
      dataTable("change-points", columns, rows, { limit: 10 }),
    );
  }

  addView({ name: "history", title: "History", render });
}

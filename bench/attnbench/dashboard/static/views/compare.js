// Any two commits, on one machine or two, case by case.
"use strict";
{
  const TONES = { worse: "bad", broken: "bad", better: "good", fixed: "good" };

  async function render({ machine, tracks }) {
    const metric = chosenMetric(tracks);
    const baseMachine = findMachine(setting("base-machine")) ?? machine;
    const head = findCommit(machine, setting("head")) || machine.branch.at(-1);
    const previous = machine.branch[Math.min(head.index, machine.branch.length) - 1] ?? head;
    const counterpart = findCommit(baseMachine, head.hash) || baseMachine.branch.at(-1);
    const base =
      findCommit(baseMachine, setting("base")) ||
      (baseMachine === machine ? previous : counterpart);
    const choosers = el(
      "div.toolbar.sides",
      machineDropdown("base-machine", "Base machine", baseMachine, ["base"]),
      commitDropdown("base", "Base commit", baseMachine, base),
      commitDropdown("head", `Head commit, on ${machine.name}`, machine, head),
    );
    const found = { "base-machine": baseMachine.name, base: base.hash, head: head.hash };
    const unknown = Object.keys(found).find((name) => !found[name].startsWith(setting(name) ?? ""));
    if (unknown) {
      const reset = el("a", { href: address({ [unknown]: null }) }, "Use the default");
      return [choosers, emptyView(`No results for ${setting(unknown)}`, reset)];
    }

    const [before, after] = await Promise.all([
      snapshot(filtered(baseMachine.tracks), base),
      snapshot(tracks, head),
    ]);
    const rows = pairUp(before, after).map((pair) => judge(pair, metric));
    rows.sort((a, b) => severity(b) - severity(a));
    const title = [commitLink(base), " → ", commitLink(head), ` ${head.subject}`];
    const subtitle =
      base === head
        ? "Both sides are the same results: choose another commit or machine"
        : "Single results from separate runs: a change within a case's own noise counts as the same";
    return [
      choosers,
      tiles(rows, metric),
      el("div.toolbar", metricSwitch(tracks)),
      card(
        title,
        [subtitle, environmentNote(rows)].filter(Boolean).join(". "),
        table(rows, metric),
      ),
    ];
  }

  function pairUp(before, after) {
    const sides = [...before.map((base) => ({ base })), ...after.map((head) => ({ head }))];
    const key = ({ base, head }) => [(base ?? head).track.name, (base ?? head).track.id];
    return groupBy(sides, key).map((both) => Object.assign({}, ...both));
  }

  function judge({ base, head }, metric) {
    const track = (head ?? base).track;
    const [old, now] = [base, head].map((point) => (point ? metric.of(point) : null));
    const row = { base, head, track, old, now, ratio: null };
    if (!base || !head) return { ...row, verdict: head ? "only in head" : "only in base" };
    if (old == null || now == null) {
      const stopped = base.status === "ok" && head.status !== "ok";
      if (stopped || (isFault(head) && !isFault(base))) return { ...row, verdict: "broken" };
      if (base.status !== "ok" && head.status === "ok")
        return { ...row, verdict: isFault(base) ? "fixed" : "new" };
      return { ...row, verdict: "no figure" };
    }
    if (metric.name === "bandwidth" && base.bytes_source !== head.bytes_source) {
      return { ...row, verdict: "bytes differ in source" };
    }
    const ratio = old > 0 && now >= 0 ? now / old : null;
    // For a metric whose series are not analysed, the gate's limit stands in for the noise.
    const noise = Math.max(
      ...[base, head].map((point) => point.track.resolution[metric.column] ?? 1 + (metric.share ?? 0)),
    );
    if (old === now || (ratio && ratio < noise && 1 / ratio < noise))
      return { ...row, ratio, verdict: "same" };
    const better = betterOf(metric, track);
    if (!better) return { ...row, ratio, verdict: "direction unknown" };
    return { ...row, ratio, verdict: now > old === (better === "higher") ? "better" : "worse" };
  }

  function severity(row) {
    const rank = ["same", "direction unknown", "better", "fixed", "worse", "broken"].indexOf(
      row.verdict,
    );
    return 1000 * rank + (row.ratio ? changeSize(row) : 0);
  }

  function environmentNote(rows) {
    const both = rows.find(({ base, head }) => base?.status === "ok" && head?.status === "ok");
    const changes = both ? setupChanges(both.base.setup, both.head.setup) : [];
    return changes.length > 0 && `The environment differs too: ${changes.join(", ")}`;
  }

  function tiles(rows, metric) {
    const tally = (label, verdicts, tone, detail) => {
      const found = rows.filter(({ verdict }) => verdicts.includes(verdict)).length;
      return tile(label, String(found), detail, found ? tone : "");
    };
    const ratios = rows.filter(
      ({ ratio, track }) => ratio && unitOf(metric, track) === metric.unit,
    );
    const overall = ratios.length ? geometricMean(ratios.map(({ ratio }) => ratio)) : null;
    return el(
      "div.tiles",
      tally("Worse", ["worse", "broken"], "bad", "or no longer running"),
      tally("Better", ["better", "fixed"], "good", "or running again"),
      tally("Same", ["same"], "", "within noise"),
      tile(metric.label, relative(overall), `geometric mean of ${count(ratios.length, "case")}`),
    );
  }

  function table(rows, metric) {
    const side = (title, point, figure) => ({
      title,
      numeric: true,
      value: (row) => row[figure],
      show: (row) => {
        if (!row[point]) return null;
        if (row[figure] == null)
          return el("span.muted", { title: row[point].reason }, absence(row[point]));
        return [
          show(metric, row[point]),
          row[point].concessions.map((concession) => el("small", concession)),
          metric.name === "bandwidth" && el("small", row[point].bytes_source),
        ];
      },
    });
    const exported = (title, value) => ({ title, value, only: "csv" });
    const columns = [
      ...caseColumns(
        (row) => row.track,
        () => metric.name,
      ),
      side("Base", "base", "old"),
      side("Head", "head", "now"),
      exported("Unit", (row) => unitOf(metric, row.track)),
      {
        title: "Change",
        unit: "head / base",
        numeric: true,
        value: (row) => row.ratio,
        show: (row) => el(`span.${TONES[row.verdict] ?? "muted"}`, relative(row.ratio)),
      },
      {
        title: "Verdict",
        value: (row) => row.verdict,
        show: (row) => badge(row.verdict, TONES[row.verdict]),
      },
      ...["base", "head"].flatMap((point) => [
        exported(`Reason, ${point}`, (row) => row[point]?.reason),
        metric.name === "bandwidth" &&
          exported(`Bytes from, ${point}`, (row) => row[point]?.bytes_source),
      ]),
    ];
    return dataTable("compare", columns, rows, { limit: 25 });
  }

  addView({ name: "compare", title: "Compare", render });
}

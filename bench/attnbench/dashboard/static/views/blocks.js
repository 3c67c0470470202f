// Runtime over block_m and block_n, one heat map a problem.
"use strict";
{
  const [TIME, FLOPS] = [metricNamed("time"), metricNamed("flops")];
  const SIZES = ["block_m", "block_n"];
  const SCALE = [
    [0, "#08519c"],
    [0.35, "#6baed6"],
    [1, "#e4eef8"],
  ]; // by the time over the best

  const knob = (point, name) => new Map(point.track.case.knobs).get(name);
  const otherKnobs = (point) => point.track.case.knobs.filter(([name]) => !SIZES.includes(name));
  const problemOf = ({ track: { case: c } }) => `${c.impl}/${c.problem}`;
  const doesNotFit = (point) =>
    point.status === "oom" || /shared memory|resource|registers|\bfits?\b/i.test(point.reason);
  const whyNot = (point) =>
    point.status !== "ok" && doesNotFit(point) ? "does not fit" : absence(point);

  function render({ points }) {
    const sized = points.filter((point) => SIZES.some((name) => knob(point, name) != null));
    const sweeps = groupBy(sized, (point) => [
      point.track.sweep,
      problemOf(point),
      otherKnobs(point),
    ]).filter((cells) => cells.length > 1); // a lone size is the best of nothing
    if (!sweeps.length) {
      return emptyView("No block sizes", "This view needs a sweep over block_m and block_n.");
    }
    const untuned = points.filter((point) => point.value && !point.track.case.knobs.length);
    const grids = sweeps.map((cells) => {
      const candidates = untuned.filter((point) => problemOf(point) === problemOf(cells[0]));
      const standard =
        candidates.find(({ track }) => track.sweep === cells[0].track.sweep) ?? candidates[0];
      const timed = cells.filter((cell) => cell.value);
      const best = timed.length ? maxBy(timed, (cell) => -cell.value) : null;
      return { cells, best, standard, standardCell: standard && cellOf(standard, timed) };
    });
    const [shown, more] = paged(grids, 4, "map");
    return [el("div.columns", shown.map(panel)), more, blockTable(grids)];
  }

  /** The cell that a call with no knobs ran: by what the autotuner chose, or by the kernels built. */
  function cellOf(standard, cells) {
    const chosen = standard.kernels.map((kernel) => kernel.autotuned).join(" ");
    const sizeIn = (name) => new RegExp(`\\b${name}\\W+(\\d+)`, "i").exec(chosen)?.[1];
    const built = (point) =>
      JSON.stringify(point.kernels.map((k) => [k.name, k.registers, k.shared_bytes]));
    const isKnown = standard.kernels.some((kernel) => kernel.shared_bytes);
    const same = SIZES.every(sizeIn)
      ? cells.filter((cell) => SIZES.every((name) => String(knob(cell, name)) === sizeIn(name)))
      : cells.filter((cell) => isKnown && built(cell) === built(standard));
    // Two sizes may need the same resources, but seldom take the same time as well.
    const alike = same.filter(
      (cell) => same.length === 1 || Math.abs(cell.value / standard.value - 1) < 0.02,
    );
    return alike.length === 1 ? alike[0] : null;
  }

  function marksOf(cell, grid) {
    return [cell === grid.best && "best", cell === grid.standardCell && "default"].filter(Boolean);
  }

  function panel(grid) {
    const { cells, best, standard } = grid;
    const { sweep, case: c } = cells[0].track;
    const size = (cell, name) => String(knob(cell, name) ?? "default");
    const [rows, columns] = SIZES.map((name) =>
      unique(cells.map((cell) => size(cell, name))).sort(naturally),
    );
    const place = (cell) => ({
      x: columns.indexOf(size(cell, "block_n")),
      y: rows.indexOf(size(cell, "block_m")),
    });
    const matrix = (read) => {
      const values = rows.map(() => columns.map(() => null));
      for (const cell of cells) values[place(cell).y][place(cell).x] = read(cell);
      return values;
    };
    const slowdown = (cell) => (cell.value ? cell.value / best.value : null);
    const text = (cell) => {
      const figures = cell.value && [
        `${show(TIME, cell)} · ${show(FLOPS, cell)}`,
        `${times(slowdown(cell))} the best time`,
      ];
      return hover(describeKnobs(cell.track.case.knobs), figures || [whyNot(cell), cell.reason]);
    };
    const common = {
      type: "heatmap",
      showscale: false,
      xgap: 4,
      ygap: 4,
      hoverinfo: "text",
      hoverongaps: false,
    };
    const blank = [0, 1].map((at) => [at, themeColor("grid")]);
    const traces = [
      { ...common, z: matrix(slowdown), text: matrix(text), zmin: 1, zmax: 2, colorscale: SCALE },
      {
        ...common,
        z: matrix((cell) => (cell.value ? null : 1)),
        text: matrix(text),
        colorscale: blank,
      },
    ];
    const label = (cell) => {
      if (!cell.value)
        return {
          ...place(cell),
          showarrow: false,
          text: plain(whyNot(cell)).replace(" fit", "<br>fit"),
        };
      const marks = marksOf(cell, grid).join("<br>").replace("best", "★ best");
      const lines = [
        `<b>${show(TIME, cell)}</b>`,
        cell !== best && relative(slowdown(cell)),
        marks,
      ];
      const font = { color: slowdown(cell) < 1.18 ? "#fff" : "#0b1a2b" };
      return { ...place(cell), showarrow: false, font, text: lines.filter(Boolean).join("<br>") };
    };
    const outline = (cell) => {
      const { x, y } = place(cell);
      const line = { color: themeColor("text"), width: 2, dash: "dot" };
      return { type: "rect", x0: x - 0.5, x1: x + 0.5, y0: y - 0.5, y1: y + 0.5, line };
    };
    const sizeAxis = (title, names) =>
      axis({
        title,
        tickvals: [...names.keys()],
        ticktext: names.map(plain),
        ticks: "",
        showgrid: false,
        fixedrange: true,
      });
    const layout = {
      xaxis: sizeAxis("block_n", columns),
      yaxis: sizeAxis("block_m", rows),
      annotations: cells.map(label),
      shapes: grid.standardCell ? [outline(grid.standardCell)] : [],
      showlegend: false,
    };
    const byDefault = standard ? `by default ${show(TIME, standard)}` : "the default was not timed";
    const subtitle = [sweep, describeBatch(c), describeKnobs(otherKnobs(cells[0])), byDefault];
    const title = `${c.impl} · ${c.title}`;
    return card(
      [swatch(c.impl), title],
      subtitle.filter(Boolean).join(" · "),
      chart(`Block sizes: ${title}`, traces, layout),
    );
  }

  function blockTable(grids) {
    const rows = grids.flatMap((grid) =>
      sortRows(grid.cells, { value: TIME.of, numeric: true }).map((cell) => ({ cell, grid })),
    );
    const overBest = ({ cell, grid }) => (cell.value ? cell.value / grid.best.value : null);
    const note = ({ cell, grid }) =>
      cell.value
        ? marksOf(cell, grid).join(", ")
        : [whyNot(cell), cell.reason].filter(Boolean).join(": ");
    const columns = [
      ...caseColumns(({ cell }) => cell.track),
      quantityColumn("Runtime", TIME.unit, ({ cell }) => cell.value),
      quantityColumn("Throughput", FLOPS.unit, ({ cell }) => FLOPS.of(cell)),
      {
        title: "Over the best",
        numeric: true,
        value: overBest,
        show: (row) => relative(overBest(row)),
      },
      { title: "Note", class: "wide", value: note },
    ];
    return card(
      "Every configuration",
      null,
      dataTable("block-sizes", columns, rows, { limit: 10 }),
    );
  }

  addView({ name: "blocks", title: "Block sizes", atCommit: true, render });
}

// Memory traffic: the model against the counters, with runtime beside it.
"use strict";
{
  const isCounted = (point) => point.bytes_source === "counters";
  const HBM = {
    label: "HBM bytes",
    unit: "bytes",
    measured: (point) => (isCounted(point) ? point.bytes : null),
    model: (point) => point.track.model?.hbm_bytes,
  };
  const L2 = {
    label: "L2 bytes",
    unit: "bytes",
    measured: (point) => point.l2_bytes,
    model: (point) => point.track.model?.requested_bytes,
  };
  const RUNTIME = {
    label: "Runtime",
    unit: "seconds",
    measured: (p) => p.value,
    model: () => null,
  };
  const executed = (point) => point.track.model?.executed_flops;
  const budgetOf = (point) => Object.fromEntries(point.track.case.knobs).sram_kb;
  const ratio = (a, b) => (a && b ? a / b : null);
  const countedFirst = (groups) => groups.sort((a, b) => b.some(isCounted) - a.some(isCounted));

  function render({ points }) {
    const onGpu = points.filter((point) => point.track.case.device === "cuda" && point.value);
    const known = onGpu.filter((point) => point.track.model || isCounted(point));
    const advice = ["Count bytes with ", el("code", "attnbench traffic"), "."];
    if (!known.length) return emptyView("No traffic to show", advice);
    const problems = countedFirst(groupBy(known, ({ track }) => [track.sweep, track.case.problem]));
    const panels = [
      ...problems.flatMap(budgetCurves).map((curve) => () => budgetPanel(curve)),
      ...countedFirst(findFamilies(known)).map((family) => () => lengthPanel(family)),
    ];
    const [shown, more] = paged(panels, 3, "panel");
    return [
      !known.some(isCounted) && card("All of these bytes are modelled", advice),
      arithmeticPanel(problems),
      shown.map((panel) => panel()),
      more,
      card("Model against counters", "A miss is the model over the counters", table(known)),
    ];
  }

  function budgetCurves(problem) {
    const budgeted = problem.filter((point) => budgetOf(point) > 0);
    const others = (point) => point.track.case.knobs.filter(([name]) => name !== "sram_kb");
    return groupBy(budgeted, (point) => [point.track.case.impl, others(point)])
      .filter((line) => line.length > 1)
      .map((line) => ({
        impl: line[0].track.case.impl,
        name: line[0].track.case.impl,
        line: line.sort((a, b) => budgetOf(a) - budgetOf(b)),
      }));
  }

  function budgetPanel(curve) {
    const { sweep, case: c } = curve.line[0].track;
    const xaxis = () => steppedAxis("SRAM budget M (KiB)", curve.line.map(budgetOf), String);
    const powers = [HBM, L2, RUNTIME].map((level) => {
      const isMeasured = curve.line.every(level.measured);
      const of = isMeasured ? level.measured : level.model;
      const power = curve.line.every(of) && fitPower(curve.line, budgetOf, of).toFixed(2);
      const figure = power ? ["M", el("sup", power.replace("-", "−"))] : MISSING;
      return tile(`${level.label}, fitted`, figure, isMeasured ? "measured" : "modelled");
    });
    return card(
      `Against the SRAM budget: ${c.title}`,
      `${sweep} · ${describeBatch(c)}`,
      charts([curve], budgetOf, xaxis),
      el("div.tiles.small", powers),
    );
  }

  function lengthPanel(points) {
    const { sweep, case: c } = points[0].track;
    const isFixed = points.every(({ track }) => track.case.batch === c.batch);
    return card(
      `Against N: ${c.family}`,
      `${sweep} · ${isFixed ? describeBatch(c) : `${tokens(c.batch * c.kv_len)} tokens a batch`}`,
      charts(curvesAgainstLength(points), lengthOf, () =>
        steppedAxis("N", lengths(points), tokens),
      ),
    );
  }

  function charts(curves, xOf, xaxis) {
    const plots = [HBM, L2, RUNTIME].map((level) => {
      const traces = curves.flatMap((curve) => levelTraces(level, curve, xOf));
      const values = traces.flatMap((trace) => trace.y);
      const yaxis = unitAxis(level.unit, values, { log: true });
      return el(
        "div",
        el("h3", level.label),
        chart(level.label, traces, { xaxis: xaxis(), yaxis }),
      );
    });
    const key =
      "Lines of bytes are the model: what must cross HBM, and what tiles request from L2.";
    return [el("div.thirds", plots), el("p.caption.muted", `${key} Markers are measured.`)];
  }

  function levelTraces(level, { impl, name, line }, xOf) {
    const trace = (meta, mode) =>
      line.some(level[meta]) &&
      implTrace(impl, {
        name,
        meta,
        mode,
        marker: name === impl ? {} : { symbol: `${lookOf(impl).symbol}-open` }, // it has knobs set
        showlegend: meta === "measured" || !line.some(level.measured),
        x: line.map(xOf),
        y: line.map((point) => level[meta](point) || null),
        hovertext: line.map((point) =>
          hover(`${name}: ${quantity(level[meta](point), level.unit)}, ${meta}`, point.track.id),
        ),
      });
    const markers = level === RUNTIME ? "lines+markers" : "markers";
    return [trace("model", "lines"), trace("measured", markers)].filter(Boolean);
  }

  /** One problem's implementations side by side. Recomputation shows in training, so that leads. */
  function arithmeticPanel(problems) {
    const nameOf = ([{ track }]) => `${track.sweep}/${track.case.problem}`;
    const rivals = problems.filter((problem) => problem.length > 1 && problem.some(executed));
    if (!rivals.length) return null;
    const interest = (problem) =>
      2 * problem.some(isCounted) + (problem[0].track.case.pass_ === "both");
    const points =
      rivals.find((one) => nameOf(one) === setting("problem")) ?? maxBy(rivals, interest);
    const options = rivals.map((problem) => [nameOf(problem), nameOf(problem)]);
    const bytesNote = (point) => BYTES_SOURCES[point.bytes_source];
    return card(
      "Arithmetic, traffic and time",
      "Executed FLOPs are modelled, and include recomputed and masked products. The dotted line is " +
        "the useful count that TFLOP/s are quoted in.",
      el("div.caption", dropdown("problem", "Problem", options, { value: nameOf(points) })),
      el(
        "div.thirds",
        bars("Executed FLOPs", "FLOP", points, executed, () => "modelled", points[0].flops),
        bars(HBM.label, HBM.unit, points, (point) => point.bytes, bytesNote),
        bars(RUNTIME.label, RUNTIME.unit, points, RUNTIME.measured, () => "measured"),
      ),
    );
  }

  function bars(label, unit, points, of, note, mark = null) {
    const figure = (point) => (of(point) ? quantity(of(point), unit) : "no model");
    const values = points.map((point) => of(point) ?? 0);
    const trace = {
      type: "bar",
      name: label,
      orientation: "h",
      y: points.map((point) => plain(variantOf(point))),
      x: values,
      text: points.map(figure),
      textposition: values.map((value) => (value > Math.max(...values) / 2 ? "inside" : "outside")),
      marker: { color: points.map((point) => lookOf(point.track.case.impl).color) },
      hoverinfo: "text",
      hovertext: points.map((point) => hover(figure(point), point.track.id, note(point))),
    };
    const layout = {
      showlegend: false,
      xaxis: unitAxis(unit, trace.x, { log: false }),
      yaxis: axis({ type: "category", autorange: "reversed" }),
      shapes: mark ? [{ ...rule(mark, themeColor("text")), layer: "above" }] : [],
    };
    return el("div", el("h3", label), chart(label, [trace], layout));
  }

  function table(points) {
    const ratioColumn = (title, value, format) => ({
      title,
      value,
      numeric: true,
      show: (point) => value(point) && format(value(point)),
    });
    const columns = [
      ...caseColumns((point) => point.track),
      quantityColumn("Runtime", "seconds", RUNTIME.measured),
      quantityColumn("HBM counted", "bytes", HBM.measured),
      quantityColumn("HBM modelled", "bytes", HBM.model),
      ratioColumn("Miss", (point) => ratio(HBM.model(point), HBM.measured(point)), relative),
      quantityColumn("L2 counted", "bytes", L2.measured),
      quantityColumn("Requested", "bytes", L2.model),
      ratioColumn("Executed / useful FLOPs", (point) => ratio(executed(point), point.flops), times),
    ];
    return dataTable(
      "traffic",
      columns,
      points.toSorted((a, b) => isCounted(b) - isCounted(a)),
    );
  }

  addView({ name: "traffic", title: "Traffic", atCommit: true, render });
}

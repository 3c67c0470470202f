// Time, memory and bandwidth against N, with the power of N that each follows.
"use strict";
{
  const FITTED = [metricNamed("time"), metricNamed("memory")];

  function render({ points }) {
    const families = findFamilies(points);
    if (!families.length) {
      return emptyView(
        "Nothing to scale",
        "This view needs a sweep with two or more values of seq_len.",
      );
    }
    const [shown, more] = paged(families, 2, "problem");
    return [shown.map(panel), more];
  }

  /** Over the larger half of N: launch overhead flattens the rest. */
  function fit(line, metric) {
    const usable = line.filter((point) => metric.of(point) > 0);
    const used = usable.slice(-Math.max(3, Math.ceil(usable.length / 2)));
    if (used.length < 2) return null;
    const exponent = fitPower(used, lengthOf, metric.of);
    return { exponent, range: `${tokens(lengthOf(used[0]))} to ${tokens(lengthOf(used.at(-1)))}` };
  }

  function panel(points) {
    const { sweep, case: c } = points[0].track;
    const curves = curvesAgainstLength(points).map((curve) => {
      const outOfMemory = curve.line.find((point) => point.status === "oom");
      return { ...curve, outOfMemory: outOfMemory && lengthOf(outOfMemory) };
    });
    const fixed = points.every(({ track }) => track.case.batch === c.batch)
      ? describeBatch(c)
      : `${tokens(c.batch * c.kv_len)} tokens a batch, so the batch shrinks as N grows and each exponent is 1 less`;
    const queries = c.seq_len !== c.kv_len && `N counts keys, for ${c.seq_len} queries`;
    const charts = [...FITTED, metricNamed("bandwidth")].map((metric) =>
      plot(curves, metric, lengths(points)),
    );
    return card(
      c.family,
      [sweep, fixed, queries].filter(Boolean).join(" · "),
      el("div.thirds", charts),
      exponentTable(curves),
    );
  }

  function plot(curves, metric, ticks) {
    const drawn = curves.filter(({ line }) => line.some((point) => metric.of(point) > 0));
    const heading = el("h3", metric.label);
    if (!drawn.length) return el("div", heading, el("p.nothing", "Not measured."));
    const traces = drawn.map(({ impl, name, line }) =>
      implTrace(impl, {
        name,
        x: line.map(lengthOf),
        y: line.map((point) => metric.of(point) || null),
        hovertext: line.map((point) =>
          metric.of(point)
            ? hover(`${name}: ${show(metric, point)}`, point.track.id, caveats(metric, point))
            : "",
        ),
      }),
    );
    const stops = groupBy(
      curves.filter((curve) => curve.outOfMemory),
      (curve) => curve.outOfMemory,
    );
    const layout = {
      xaxis: steppedAxis("N", ticks, tokens),
      yaxis: unitAxis(
        metric.unit,
        traces.flatMap((trace) => trace.y),
        { log: true },
      ),
      shapes: stops.map(([{ impl, outOfMemory }]) => rule(outOfMemory, lookOf(impl).color)),
      annotations: stops.map((stopped, row) => ({
        x: Math.log10(stopped[0].outOfMemory),
        yref: "paper",
        y: 1,
        xanchor: "right",
        yanchor: "bottom",
        yshift: -14 * row,
        showarrow: false,
        text: plain(`${stopped.map(({ name }) => name).join(", ")}: out of memory`),
        font: { size: 11, color: lookOf(stopped[0].impl).color },
      })),
    };
    return el("div", heading, chart(`${metric.label} against N`, traces, layout));
  }

  function exponentTable(curves) {
    const exponents = FITTED.flatMap((metric) => [
      {
        title: `${metric.label} grows as`,
        unit: "power of N",
        numeric: true,
        value: ({ line }) => fit(line, metric)?.exponent,
        show: ({ line }) => {
          const found = fit(line, metric);
          const power =
            found && el("b", "N", el("sup", found.exponent.toFixed(2).replace("-0.00", "0.00")));
          return found && [power, el("span.muted", ` over ${found.range}`)];
        },
      },
      {
        title: `${metric.label} fitted over`,
        only: "csv",
        value: ({ line }) => fit(line, metric)?.range,
      },
    ]);
    const columns = [
      {
        title: "Implementation",
        class: "wide",
        value: (c) => c.name,
        show: (c) => [swatch(c.impl), c.name],
      },
      ...exponents,
      {
        title: "Out of memory from",
        numeric: true,
        value: (curve) => curve.outOfMemory,
        show: (curve) => curve.outOfMemory && `N=${tokens(curve.outOfMemory)}`,
      },
      {
        title: "Bytes from",
        value: ({ line }) =>
          unique(line.filter((p) => p.value).map((p) => p.bytes_source)).join(", ") || null,
      },
    ];
    return dataTable("scaling", columns, curves);
  }

  addView({ name: "scaling", title: "Scaling", atCommit: true, render });
}

// The frame around the views: tabs, filters, and drawing again when the address changes.
"use strict";

const views = [];
let drawings = 0;

/**
 * `render({machine, tracks, points})` returns the view's elements. `tracks` have passed the filters.
 * A view with `atCommit` set gets a commit chooser, and `points`: each case's result there.
 */
function addView(view) {
  views.push(view);
}

// By then the summary and every view have loaded.
addEventListener("DOMContentLoaded", startApp);

function startApp() {
  const theme = el("button.button", { id: "theme", onclick: toggleTheme }, "Theme");
  const asv = site.asv_link && el("a.button", { href: site.asv_link }, "asv's pages");
  fill(document.getElementById("extras"), asv, theme);
  addEventListener("hashchange", draw);
  addEventListener("themechange", draw);
  draw();
}

async function draw() {
  const drawing = ++drawings;
  const main = document.getElementById("view");
  const view = views.find(({ name }) => name === setting("view")) ?? views[0];
  const machine = findMachine(setting("machine")) ?? site.machines[0];
  main.setAttribute("aria-busy", "true");
  try {
    const content = await contentOf(view, machine);
    if (drawing !== drawings) return;
    const focused = document.activeElement.id;
    drawFrame(view, machine);
    removeCharts(main);
    fill(main, content, readingProblems());
    if (main.dataset.view !== view.name) scrollTo(0, 0);
    main.dataset.view = view.name;
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    await drawCharts(main);
  } catch (error) {
    if (drawing !== drawings) return;
    fill(main, emptyView("This view could not be drawn", error.message));
    console.error(error);
  }
  if (drawing === drawings) {
    main.dataset.address = location.hash;
    main.setAttribute("aria-busy", "false");
  }
}

function drawFrame(current, machine) {
  const tabs = views.map(({ name, title }) => {
    const attributes = { id: `tab-${name}`, href: viewAddress(name) };
    return el("a", { ...attributes, "aria-current": name === current.name ? "page" : null }, title);
  });
  fill(document.getElementById("tabs"), tabs);
  const filters = machine && filterBar(machine, { withCommit: current.atCommit });
  fill(document.getElementById("filters"), filters);
}

async function contentOf(view, machine) {
  if (!machine) {
    const advice = ["Measure a commit with ", el("code", "asv run"), ", then run "];
    return emptyView("No results yet", advice, el("code", "asv publish"), " to fill this page.");
  }
  const clear = el("a", { href: clearedFilters() }, "Clear the filters");
  if (setting("machine") && machine.name !== setting("machine")) {
    return emptyView(`No results for the machine ${setting("machine")}`, "Choose another above.");
  }
  const tracks = filtered(machine.tracks);
  if (!tracks.length) return emptyView("No case matches these filters", clear);
  if (!view.atCommit) return view.render({ machine, tracks });

  const commit = findCommit(machine, setting("commit"));
  if (setting("commit") && !commit) {
    return emptyView(`No results for the commit ${setting("commit")}`, clear);
  }
  const cases = tracks.filter((track) => track.case);
  return view.render({ machine, tracks, points: await snapshot(cases, commit) });
}

function readingProblems() {
  if (!site.warnings.length) return null;
  const summary = el("summary", `${count(site.warnings.length, "problem")} reading the results`);
  return el(
    "details.card",
    summary,
    el(
      "ul",
      site.warnings.map((warning) => el("li", warning)),
    ),
  );
}

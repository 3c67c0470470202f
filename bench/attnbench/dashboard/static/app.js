// The frame around the views: tabs, filters, and drawing again when the address changes.
import { drawCharts } from "dashboard/chart.js";
import { findCommit, findMachine, hasCase, site, snapshot } from "dashboard/data.js";
import { byId, el, emptyView, fill } from "dashboard/dom.js";
import { clearedFilters, filterBar, filtered } from "dashboard/filters.js";
import { count } from "dashboard/format.js";
import { setting, viewAddress } from "dashboard/state.js";
import { restoreTheme, toggleTheme } from "dashboard/theme.js";

/** @param {Record<string, View>} views by their names in the address, the default first */
export function startApp(views) {
  const [main, names] = [byId("view"), Object.keys(views)];
  const tabs = names.map((name) => el("a", { id: `tab-${name}` }, views[name].title));
  const drawFilters = site.machines.length ? filterBar(byId("filters"), draw) : null;
  let drawings = 0;

  /** @param {string} current */
  function drawTabs(current) {
    names.forEach((name, index) => {
      tabs[index].setAttribute("href", viewAddress(name));
      tabs[index].ariaCurrent = name === current ? "page" : null;
    });
  }

  async function draw() {
    const drawing = ++drawings;
    const name = names.find((each) => each === setting("view")) ?? names[0];
    const machine = findMachine(setting("machine")) ?? site.machines[0];
    main.ariaBusy = "true";
    drawTabs(name);
    const content = await contentOf(views[name], machine).catch((error) => {
      console.error(error);
      return emptyView("This view could not be drawn", error.message);
    });
    if (drawing !== drawings) return;
    const focused = document.activeElement?.id;
    drawTabs(name); // the view may have pinned its defaults
    drawFilters?.(machine, views[name]);
    drawCharts(fill(main, content, readingProblems()));
    if (main.dataset.view !== name) scrollTo(0, 0);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    Object.assign(main.dataset, { view: name, address: location.hash });
    main.ariaBusy = "false";
  }

  restoreTheme();
  fill(byId("tabs"), tabs);
  fill(
    byId("extras"),
    site.asv_link && el("a.button", { href: site.asv_link }, "asv's pages"),
    el("button.button", { id: "theme", onclick: () => (toggleTheme(), drawCharts(main)) }, "Theme"),
  );
  addEventListener("hashchange", draw);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => drawCharts(main);
  draw();
}

/** @param {View} view @param {Machine | undefined} machine */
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

  const wanted = view.atCommit ? setting("commit") : null;
  const commit = findCommit(machine, wanted);
  if (wanted && !commit) return emptyView(`No results for the commit ${wanted}`, clear);
  const points = (await snapshot(tracks, commit)).filter(hasCase);
  return view.render({ machine, tracks, commit, points });
}

function readingProblems() {
  const { warnings } = site;
  const summary = el("summary", `${count(warnings.length, "problem")} reading the results`);
  const list = el("ul", warnings.map((warning) => el("li", warning)));
  return warnings.length > 0 && el("details.card", summary, list);
}

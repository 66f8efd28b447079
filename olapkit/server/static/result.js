// The view's answer, as a table, a chart or its SQL.

import { ask, failure } from "./api.js";
import { showFacts } from "./dialogs.js";
import { byId, element } from "./dom.js";
import { drawTable, freezeHeadings } from "./table.js";
import { drillDown, factsOf, membersAt, question } from "./view.js";

const HINT = "Click a member to drill down, or a number to see its rows.";

/** Fetch a view's answer. The function that comes back draws it, and returns a line of status. */
export function prepareResult(page, view, signal) {
  const prepare = { chart: prepareChart, sql: prepareSql }[view.show] ?? prepareTable;
  return prepare(page, view, signal);
}

async function prepareTable({ cubes, go }, view, signal) {
  const grid = await ask("grid", question(view), signal);
  const actions = {
    member(axis, place, level) {
      go(drillDown(view, cubes.get(view.cube), level, membersAt(axis, place)));
    },
    cell(row, column, measure) {
      const members = new Map([...membersAt(grid.rows, row), ...membersAt(grid.columns, column)]);
      const named = (place) => place.texts.filter((_, at) => place.members[at]).join(" › ");
      const title = [named(row), named(column)].filter(Boolean).join(", ") || "Total";
      const isFiltered = [view.filter, view.slice, view.where].flat().length > 0;
      const asked = factsOf(view, cubes, members, measure);
      showFacts(asked, isFiltered ? `${title}, under the view’s filters` : title);
    },
  };
  return () => {
    if (!grid.cells.length) {
      replaceResult(element("p", { class: "nothing" }, "No facts match these filters."));
      return grid.notes.join(" ");
    }
    const table = drawTable(grid, actions);
    replaceResult(table);
    freezeHeadings(table);
    return grid.notes.join(" ") || HINT;
  };
}

async function prepareChart(page, view, signal) {
  const asked = { ...question(view), kind: view.kind };
  const [{ figure, notes }] = await Promise.all([ask("chart", asked, signal), loadPlotly()]);
  return async () => {
    const box = element("div", {
      class: "chart",
      role: "img",
      "aria-label": "A chart of the view",
    });
    replaceResult(box);
    const { height, ...layout } = figure.layout;
    box.style.minHeight = `${height}px`;
    await Plotly.newPlot(box, figure.data, layout, figure.config);
    return notes.join(" ");
  };
}

async function prepareSql(page, view, signal) {
  const text = await ask("explain", question(view), signal);
  return () => {
    replaceResult(element("pre", { tabindex: 0 }, text));
    return "";
  };
}

export function replaceResult(...content) {
  const box = byId("result");
  const hadFocus = box.contains(document.activeElement);
  for (const chart of box.querySelectorAll(".chart")) Plotly.purge(chart);
  box.removeAttribute("style");
  box.replaceChildren(...content);
  box.scrollTo(0, 0);
  if (hadFocus) focusResult();
}

export function focusResult() {
  (byId("result").querySelector("[tabindex='0']") ?? byId("result")).focus();
}

let plotly;

/** Plotly is large, so it is fetched for the first chart. */
function loadPlotly() {
  plotly ??= new Promise((onload, reject) => {
    const onerror = () => {
      plotly = null;
      reject(failure("The chart library did not load.", "check that the server runs."));
    };
    document.head.append(element("script", { src: "static/plotly.js", onload, onerror }));
  });
  return plotly;
}

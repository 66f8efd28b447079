// The dialogs that show a cell's facts and a view's addresses.

import { address, ask, latestOnly, save } from "./api.js";
import { byId, element, showProblem } from "./dom.js";
import { drawTable } from "./table.js";
import { question, toQueryString } from "./view.js";

const nextSignal = latestOnly();

export async function showFacts(asked, title) {
  const [dialog, status, box] = ["facts", "facts-status", "facts-table"].map(byId);
  const fail = (error) => showProblem(dialog.querySelector(".problem"), error);
  const signal = nextSignal();
  for (const button of dialog.querySelectorAll("[data-format]")) {
    button.onclick = () => save("rows", asked, button.dataset.format).catch(fail);
  }
  byId("facts-title").textContent = title;
  status.textContent = "Reading…";
  box.replaceChildren();
  fail(null);
  dialog.showModal();
  try {
    const grid = await ask("facts", asked, signal);
    const rows = `${grid.count.toLocaleString("en")} ${grid.count === 1 ? "row" : "rows"}`;
    const part =
      grid.cells.length < grid.count ? `, of which the first ${grid.cells.length} are shown` : "";
    status.textContent = `${rows} of ${asked.cube}${part}.`;
    box.replaceChildren(drawTable(grid));
  } catch (error) {
    if (signal.aborted) return;
    status.textContent = "";
    fail(error);
  }
}

export function showLinks(view) {
  const csv = (fields) => address(`api/query?${toQueryString({ ...fields, format: "csv" })}`);
  const asked = question(view);
  // A tool that adds up the rows that it imports would count totals twice.
  const flat = { ...asked, totals: false };
  if (!asked.top && !asked.limit)
    Object.assign(flat, { by: [...view.by, ...view.pivot], pivot: [] });
  byId("links-list").replaceChildren(
    link("This page", address(`?${toQueryString(view)}`)),
    link("CSV, as shown", csv(asked)),
    link(
      "CSV without totals, for Excel (Data › From Web) and Power BI (Get data › Web)",
      csv(flat),
    ),
  );
  byId("links").showModal();
}

function link(label, value) {
  const input = element("input", { readonly: true, value, onfocus: () => input.select() });
  const onclick = async () => {
    input.select();
    await navigator.clipboard.writeText(value);
    button.textContent = "Copied";
  };
  // Browsers offer the clipboard only on loopback and over HTTPS.
  const button = element("button", { onclick, hidden: !navigator.clipboard }, "Copy");
  return element("div", { class: "link" }, element("label", {}, label, input), button);
}

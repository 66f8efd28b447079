// The view's measures, rows, columns and filters, each as a row of chips.

import { byId, element, iconButton, redraw } from "./dom.js";
import { DRAGGED_LEVEL, draggable } from "./fields.js";
import { chooseMembers } from "./members.js";
import * as views from "./view.js";

const LISTED_MEMBERS = 3;

export function drawShelves({ view, cube, go }) {
  const chip = (text, label, rest, attributes = {}, ...buttons) =>
    element(
      "li",
      attributes,
      label,
      buttons,
      iconButton("remove", `Remove ${text}`, () => go(rest)),
    );
  const plain = (text, rest) => chip(text, element("span", { title: text }, text), rest);
  const entries = (field, word = "") =>
    view[field].map((text) =>
      plain(word + text, { ...view, [field]: views.without(view[field], text) }),
    );

  const levelChip = (axis) => (name, at) => {
    const { parent, child } = views.levelOf(cube, name);
    const before = view[axis][at - 1];
    const button = (icon, label, next) => iconButton(icon, label, () => go(next));
    return chip(
      name,
      element("span", {}, name),
      views.removeLevel(view, name),
      { "data-level": name, ...draggable(name) },
      before &&
        button("earlier", `Move ${name} earlier`, views.placeLevel(view, name, axis, before)),
      parent && button("up", `Roll up ${name}`, views.rollUp(view, cube, name)),
      child && button("down", `Drill down ${name}`, views.replaceLevel(view, name, child)),
    );
  };

  const filterChip = (filter) => {
    const { level, members } = filter;
    const texts = members.map(views.memberText);
    const listed = texts.length > LISTED_MEMBERS ? `${texts.length} members` : texts.join(", ");
    const label = element(
      "button",
      { title: texts.join("\n"), onclick: () => chooseMembers(view, level, go) },
      `${level}: `,
      element("b", {}, listed || "none"),
    );
    return chip(`the filter on ${level}`, label, {
      ...view,
      filter: views.without(view.filter, filter),
    });
  };

  redraw(
    byId("measure"),
    view.measure.map((text) => plain(text, views.toggleMeasure(view, text))),
  );
  redraw(byId("by"), [
    ...view.by.map(levelChip("by")),
    ...entries("children", "children of "),
    ...entries("drill_down", "drill down "),
    ...entries("roll_up", "roll up "),
  ]);
  redraw(byId("pivot"), view.pivot.map(levelChip("pivot")));
  redraw(byId("filter"), [
    ...view.filter.map(filterChip),
    ...entries("slice"),
    ...entries("where"),
    ...entries("having", "having "),
    ...["limit", "as_of"]
      .filter((field) => view[field])
      .map((field) => plain(`${field} ${view[field]}`, { ...view, [field]: null })),
  ]);
}

/** Let the shelves take dragged levels and typed SQL. `page.view` is read at that moment. */
export function connectShelves(page) {
  for (const shelf of document.querySelectorAll("[data-shelf]")) {
    shelf.addEventListener("dragover", (event) => {
      if (event.dataTransfer.types.includes(DRAGGED_LEVEL)) event.preventDefault();
    });
    shelf.addEventListener("drop", (event) => {
      event.preventDefault();
      const name = event.dataTransfer.getData(DRAGGED_LEVEL);
      const before = event.target.closest("[data-level]")?.dataset.level;
      if (shelf.dataset.shelf === "filter") chooseMembers(page.view, name, page.go);
      else if (name !== before)
        page.go(views.placeLevel(page.view, name, shelf.dataset.shelf, before));
    });
  }
  for (const field of ["measure", "where"]) {
    const input = byId(`new-${field}`);
    input.addEventListener("keydown", async (event) => {
      const text = input.value.trim();
      if (event.key !== "Enter" || !text) return;
      const added = [...views.without(page.view[field], text), text];
      if (await page.tryOut({ ...page.view, [field]: added })) input.value = "";
    });
  }
}

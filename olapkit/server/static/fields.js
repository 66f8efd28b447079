// The side panel: the cube's measures and levels, to put into the view.

import { byId, classes, element, iconButton, redraw } from "./dom.js";
import { chooseMembers } from "./members.js";
import { placeLevel, removeLevel, toggleMeasure, without } from "./view.js";

const OTHER_CUBES = "Other cubes";
const folded = new Set([OTHER_CUBES]);

export function drawFields({ view, cube, cubes, go }) {
  const wanted = byId("find").value.trim().toLowerCase();
  const matching = (items) => items.filter((each) => each.name.toLowerCase().includes(wanted));

  function group(title, description, items) {
    const summary = element("summary", { title: description, onclick: () => fold(title) }, title);
    const open = Boolean(wanted) || !folded.has(title);
    return items.length && element("details", { open }, summary, element("ul", {}, items));
  }

  function measureItem({ name, sql, description }) {
    const box = element("input", {
      type: "checkbox",
      "aria-label": name,
      checked: view.measure.includes(name),
      onchange: () => go(toggleMeasure(view, name)),
    });
    const title = [description, sql].filter(Boolean).join("\n");
    return element("li", {}, element("label", { title }, box, element("span", {}, name)));
  }

  function levelItem({ name, label, parent }) {
    const toggle = (axis) => () =>
      go(view[axis].includes(name) ? removeLevel(view, name) : placeLevel(view, name, axis));
    const pressed = (isOn) => ({ "aria-pressed": String(isOn) });
    const isFiltered = view.filter.some((each) => each.level === name);
    return element(
      "li",
      { class: classes({ level: true, below: parent }), ...draggable(name) },
      element("span", { title: name, onclick: toggle("by") }, label),
      iconButton("by", `${name} on rows`, toggle("by"), pressed(view.by.includes(name))),
      iconButton(
        "pivot",
        `${name} on columns`,
        toggle("pivot"),
        pressed(view.pivot.includes(name)),
      ),
      iconButton(
        "filter",
        `Filter ${name}`,
        () => chooseMembers(view, name, go),
        pressed(isFiltered),
      ),
    );
  }

  function treeItem(level) {
    const table = level.slice(0, level.indexOf(".") + 1);
    const shown = view.children.find((each) => each.startsWith(table));
    const children = shown ? without(view.children, shown) : [...view.children, `${level}=`];
    const onclick = () => go({ ...view, children });
    const button = iconButton("by", `${level} on rows`, onclick, { "aria-pressed": `${!!shown}` });
    return element("li", { class: "level" }, element("span", { onclick }, "as a tree"), button);
  }

  const foreign = [...cubes.values()]
    .filter((each) => each !== cube)
    .flatMap(({ name, measures }) =>
      measures.map((each) => ({ ...each, name: `${name}.${each.name}` })),
    );
  const groups = [
    group("Measures", null, matching(cube.measures).map(measureItem)),
    ...cube.dimensions.map(({ name, description, levels, tree }) =>
      group(name, description, [
        ...matching(levels).map(levelItem),
        ...(tree?.toLowerCase().includes(wanted) ? [treeItem(tree)] : []),
      ]),
    ),
    group(
      OTHER_CUBES,
      "Matched on the levels that both cubes have",
      matching(foreign).map(measureItem),
    ),
  ];
  redraw(byId("fields"), groups.filter(Boolean));
}

function fold(title) {
  if (!folded.delete(title)) folded.add(title);
}

export const DRAGGED_LEVEL = "application/x-olapkit-level";

/** The attributes that let a level be dragged to a shelf. */
export function draggable(name) {
  return {
    draggable: "true",
    ondragstart: (event) => event.dataTransfer.setData(DRAGGED_LEVEL, name),
  };
}

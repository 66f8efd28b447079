// A view is a plain object with the API's fields, and `show` and `kind` for the page.
// Nothing here touches the page, and no function changes its arguments.

const LISTS = [
  "measure",
  "by",
  "pivot",
  "filter",
  "slice",
  "where",
  "having",
  "children",
  "order",
  "drill_down",
  "roll_up",
];
const FLAGS = ["totals", "empty", "other"];
const SINGLE = ["cube", "top", "limit", "as_of", "cuboids", "show", "kind"];
export const AXES = ["by", "pivot"];

export function fromQueryString(text) {
  const given = new URLSearchParams(text);
  const stray = [...given.keys()].find((name) => ![...LISTS, ...FLAGS, ...SINGLE].includes(name));
  if (stray) throw new Error(`A view has no field '${stray}'.`);
  const view = {};
  for (const name of LISTS) view[name] = given.getAll(name);
  for (const name of FLAGS) view[name] = /^(true|1|yes|on)$/i.test(given.get(name));
  for (const name of SINGLE) view[name] = given.get(name);
  return { ...view, filter: view.filter.map((each) => JSON.parse(each, keepDigits)) };
}

/** A long number in a hand-written address would be rounded to another member's. */
const keepDigits = (key, value, context) =>
  typeof value === "number" ? (context?.source ?? value) : value;

export function toQueryString({ cube, ...fields }) {
  const spell = (value) => (typeof value === "object" ? JSON.stringify(value) : value);
  const pairs = Object.entries({ cube, ...fields }).flatMap(([name, values]) =>
    [values]
      .flat()
      .filter(Boolean)
      .map((value) => [name, spell(value)]),
  );
  return new URLSearchParams(pairs).toString();
}

/** The view as the API takes it. */
export function question({ show, kind, cuboids, ...fields }) {
  return cuboids ? { ...fields, cuboids } : fields;
}

/** A first look at a cube: its first measure, by its first dimension and by year. */
export function firstView(cube) {
  const top = (dimension) => (dimension?.levels.length ? [dimension.levels[0].name] : []);
  const others = cube.dimensions.filter((each) => !each.is_time);
  const across = top(cube.dimensions.find((each) => each.is_time));
  const down = top(others.find((each) => each.levels[0]?.child) ?? others[0]);
  const [by, pivot] = down.length ? [down, across] : [across, []];
  const measure = cube.measures.slice(0, 1).map((each) => each.name);
  return { ...fromQueryString(""), cube: cube.name, measure, by, pivot, totals: true };
}

/** A level by name. A column or an expression is a level with no relatives. */
export function levelOf(cube, name) {
  const found = cube.dimensions.flatMap((each) => each.levels).find((each) => each.name === name);
  return found ?? { name, path: [name] };
}

export const without = (list, item) => list.filter((each) => each !== item);

/** The name of a measure's column: `aov` for `aov = revenue / count(*)`. */
export function measureName(text) {
  const [, quoted, bare] =
    text.match(/^\s*(?:"([^"]+)"|(?!case )([\p{L}_][\p{L}\p{N}_ ]*?))\s*=(?!=)/iu) ?? [];
  return quoted ?? bare ?? text;
}

export function toggleMeasure(view, text) {
  if (!view.measure.includes(text)) return { ...view, measure: [...view.measure, text] };
  const order = view.order.filter((each) => each.replace(/ (asc|desc)$/, "") !== measureName(text));
  return { ...view, measure: without(view.measure, text), order };
}

/** Drop what has no meaning once the rows are gone. */
export function tidy(view) {
  const hasRows = view.by.length + view.children.length + view.drill_down.length > 0;
  return hasRows && view.top ? view : { ...view, top: null, other: false };
}

export const removeLevel = (view, name) => replaceLevel(view, name, null);

/** Put a level on an axis, before the level `before` or else last. */
export function placeLevel(view, name, axis, before) {
  const rest = removeLevel(view, name);
  const at = rest[axis].includes(before) ? rest[axis].indexOf(before) : rest[axis].length;
  return { ...rest, [axis]: rest[axis].toSpliced(at, 0, name) };
}

/** Put `next` in the place of a level, unless the view has it already. */
export function replaceLevel(view, name, next) {
  const added = next && !AXES.some((axis) => view[axis].includes(next)) ? [next] : [];
  const swap = (levels) => levels.flatMap((each) => (each === name ? added : [each]));
  return { ...view, by: swap(view.by), pivot: swap(view.pivot) };
}

/** Keep these members of a level, in place of any kept before. None means no filter. */
export function setFilter(view, level, members) {
  const others = view.filter.filter((each) => each.level !== level);
  return { ...view, filter: members.length ? [...others, { level, members }] : others };
}

/** The members that a row or column stands for: a Map from level to its values and key's name. */
export function membersAt(axis, place) {
  const entries = axis.levels.map((level, at) => [
    level,
    { values: place.members[at], key: axis.keys[at] },
  ]);
  return new Map(entries.filter(([, { values }]) => values));
}

/** The filters that keep one member: by its path, or else by as much of it as is known. */
function filtersOf(cube, name, members) {
  const { path } = levelOf(cube, name);
  if (path.every((level) => members.has(level))) {
    return [{ level: name, members: [path.flatMap((level) => members.get(level).values)] }];
  }
  return path
    .filter((level) => members.has(level))
    .flatMap((level) => {
      const { values, key } = members.get(level);
      return values.map((value, at) => ({ level: at ? key : level, members: [[value]] }));
    });
}

/** Keep one member, and show the level below it. */
export function drillDown(view, cube, name, members) {
  const table = name.slice(0, name.indexOf(".") + 1);
  const tree = view.children.find((each) => table.endsWith("_tree.") && each.startsWith(table));
  if (tree) {
    const { values, key } = members.get(name);
    const children = [...without(view.children, tree), `${key ?? name}=${values.at(-1) ?? ""}`];
    return { ...view, children };
  }
  let next = view;
  for (const { level, members: kept } of filtersOf(cube, name, members)) {
    next = setFilter(next, level, kept);
  }
  const { child } = levelOf(cube, name);
  const isShown = (level) => levelOf(cube, level).path.includes(child);
  return !child || [...view.by, ...view.pivot].some(isShown)
    ? next
    : replaceLevel(next, name, child);
}

/** Go back to a level's parent, and drop the filter that drilling down from there added. */
export function rollUp(view, cube, name) {
  const { parent } = levelOf(cube, name);
  const isDrilled = view.filter.some((each) => each.level === parent && each.members.length === 1);
  return replaceLevel(isDrilled ? setFilter(view, parent, []) : view, name, parent);
}

/** The question for the facts in a cell, from the cube that the cell's measure belongs to. */
export function factsOf(view, cubes, members, measure) {
  const own = cubes.get(view.cube);
  const names = (cube) => cube.measures.map((each) => `${cube.name}.${each.name}`);
  const cube = [...cubes.values()].find((each) => names(each).includes(measure)) ?? own;
  const added = [...members.keys()].flatMap((name) => filtersOf(own, name, members));
  const { slice, where, children, as_of } = view;
  const filter = [...view.filter, ...added];
  return { cube: cube.name, column: cube.details, filter, slice, where, children, as_of };
}

/** A member or a path, as a person reads it. */
export const memberText = (member) =>
  [member]
    .flat()
    .map((each) => each ?? "(unknown)")
    .join(" › ");

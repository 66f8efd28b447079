// Draws a laid-out result as a table, which arrow keys move through.

import { classes, element } from "./dom.js";

/**
 * `actions.member(axis, place, level)` is called for a click on a member, and
 * `actions.cell(row, column, measure)` for one on a value. Without them the table is only read.
 */
export function drawTable(grid, actions) {
  const { rows, columns, measures } = grid;
  const handlers = new Map();

  function clickable(cell, handler) {
    if (actions && handler) {
      handlers.set(cell, handler);
      cell.classList.add("clickable");
    }
    return cell;
  }

  function heading(axis, place, at, attributes) {
    const member = place.members[at];
    const kind = classes({ member: true, unknown: member?.[0] === null, ...attributes.class });
    const cell = element("th", { ...attributes, class: kind }, place.texts[at]);
    return clickable(cell, member && (() => actions.member(axis, place, axis.levels[at])));
  }

  function levelLine(at) {
    const isLast = at === columns.levels.length - 1 && !namesMeasures;
    const headings = runs(columns.places, at).map(({ place, count }) => {
      const colspan = count * measures.length;
      const look = { total: place.is_total, number: isLast, span: !isLast };
      return heading(columns, place, at, { scope: "col", colspan, class: look });
    });
    return element("tr", {}, corner(isLast), headings);
  }

  function measureLine() {
    const names = columns.places.flatMap((place) =>
      measures.map((name, at) => {
        const look = classes({ number: grid.is_number[at], total: place.is_total });
        return element("th", { scope: "col", class: look }, name);
      }),
    );
    return element("tr", {}, corner(true), names);
  }

  const corner = (isNamed) =>
    rows.levels.map((name, at) =>
      isNamed
        ? element("th", { class: "corner", scope: "col", title: name }, shortName(rows.levels, at))
        : element("td", { class: "corner" }),
    );

  function bodyLine(row, index) {
    const shared = index ? sharedLevels(rows.places[index - 1], row) : 0;
    const labels = rows.levels.map((_, at) =>
      heading(rows, row, at, { scope: "row", class: { repeated: at < shared } }),
    );
    const values = grid.cells[index].map((text, at) => {
      const column = columns.places[Math.floor(at / measures.length)];
      const measure = at % measures.length;
      const look = classes({ number: grid.is_number[measure], total: column.is_total });
      const open = () => actions.cell(row, column, measures[measure]);
      return clickable(element("td", { class: look }, text), text && !row.is_other && open);
    });
    const isGrand = row.is_total && row.members.every((member) => !member);
    const look = classes({ total: row.is_total, grand: isGrand, first: !shared });
    return element("tr", { class: look }, labels, values);
  }

  const namesMeasures = measures.length > 1 || !columns.levels.length;
  const head = [...columns.levels.map((_, at) => levelLine(at)), namesMeasures && measureLine()];
  const table = element(
    "table",
    { role: actions && "grid", "aria-label": measures.join(", ") },
    element("thead", {}, head),
    element("tbody", {}, rows.places.map(bodyLine)),
  );
  if (actions) makeInteractive(table, handlers);
  return table;
}

/** A level's name, without its dimension if that stands just before it. */
function shortName(levels, at) {
  const dimension = levels[at].slice(0, levels[at].indexOf(".") + 1);
  return levels[at - 1]?.startsWith(dimension) ? levels[at].slice(dimension.length) : levels[at];
}

/** How many of their first levels two places have in common. */
function sharedLevels(one, other) {
  const identity = (place, at) => JSON.stringify([place.members[at], place.texts[at]]);
  const at = one.members.findIndex((_, at) => identity(one, at) !== identity(other, at));
  return at < 0 ? one.members.length : at;
}

/** Neighbouring places that are the same down to the level `at`. */
function runs(places, at) {
  const found = [];
  for (const place of places) {
    if (found.length && sharedLevels(found.at(-1).place, place) > at) found.at(-1).count += 1;
    else found.push({ place, count: 1 });
  }
  return found;
}

/** The table is one stop for Tab. Inside it, keys move from cell to cell, and Enter clicks. */
function makeInteractive(table, handlers) {
  let current = table.tBodies[0].querySelector(".clickable") ?? table.querySelector("th, td");
  if (!current) return;
  current.tabIndex = 0;

  function moveTo(cell) {
    current.removeAttribute("tabindex");
    current = cell;
    current.tabIndex = 0;
    current.focus();
  }

  table.addEventListener("click", (event) => {
    const cell = event.target.closest("th, td");
    if (!cell) return;
    moveTo(cell);
    handlers.get(cell)?.();
  });
  table.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey) return;
    const next = neighbour(table, current, event);
    if (next) moveTo(next);
    else if (event.key === "Enter" || event.key === " ") handlers.get(current)?.();
    else return;
    event.preventDefault();
  });
}

function neighbour(table, cell, { key, ctrlKey }) {
  const line = cell.parentElement;
  const spread = (row) => [...row.cells].flatMap((each) => Array(each.colSpan).fill(each));
  const down = (count) => {
    const index = Math.min(Math.max(line.rowIndex + count, 0), table.rows.length - 1);
    return spread(table.rows[index])[spread(line).indexOf(cell)];
  };
  const moves = {
    ArrowLeft: () => cell.previousElementSibling ?? cell,
    ArrowRight: () => cell.nextElementSibling ?? cell,
    ArrowUp: () => down(-1),
    ArrowDown: () => down(1),
    PageUp: () => down(-15),
    PageDown: () => down(15),
    Home: () => (ctrlKey ? down(-Infinity) : line.firstElementChild),
    End: () => (ctrlKey ? down(Infinity) : line.lastElementChild),
  };
  return moves[key]?.();
}

/** Keep the row headings in sight while the values scroll, if they leave room for those. */
export function freezeHeadings(table) {
  const headings = [...(table.tHead.rows[0]?.querySelectorAll(".corner") ?? [])];
  const widths = headings.map((cell) => cell.getBoundingClientRect().width);
  const sum = (count) => widths.slice(0, count).reduce((total, width) => total + width, 0);
  const box = table.parentElement;
  box.style.scrollPaddingTop = `${table.tHead.offsetHeight}px`;
  if (box.scrollWidth <= box.clientWidth || sum(widths.length) > box.clientWidth / 2) return;
  box.style.scrollPaddingLeft = `${sum(widths.length)}px`;
  for (const line of table.rows) {
    widths.forEach((_, at) => {
      line.cells[at].classList.add("frozen");
      line.cells[at].style.left = `${sum(at)}px`;
    });
  }
}

// The dialog that picks a level's members, with search.

import { ask, latestOnly } from "./api.js";
import { byId, element, showProblem } from "./dom.js";
import { memberText, setFilter } from "./view.js";

const SHOWN = 200;
const PAUSE_MS = 120;
const nextSignal = latestOnly();

export function chooseMembers(view, level, go) {
  const [dialog, search, list] = ["members", "members-search", "members-list"].map(byId);
  const problem = dialog.querySelector(".problem");
  const kept = view.filter.find((each) => each.level === level)?.members ?? [];
  const chosen = new Set(kept.map((member) => JSON.stringify([member].flat())));
  let found = { members: [], more: false };

  function item(id, label, context) {
    const onchange = (event) => {
      if (event.target.checked) chosen.add(id);
      else chosen.delete(id);
      tell();
    };
    const box = element("input", {
      type: "checkbox",
      value: id,
      checked: chosen.has(id),
      onchange,
    });
    return element(
      "label",
      {},
      box,
      element("span", {}, label),
      " ",
      element("small", {}, context),
    );
  }

  function draw() {
    const listed = new Map(
      found.members.map((each) => [JSON.stringify(each.members.flat()), each.texts]),
    );
    const unlisted = search.value ? [] : [...chosen].filter((id) => !listed.has(id));
    list.replaceChildren(
      ...unlisted.map((id) => item(id, memberText(JSON.parse(id)))),
      ...[...listed].map(([id, texts]) => item(id, texts.at(-1), memberText(texts.slice(0, -1)))),
    );
    tell();
  }

  function tell() {
    const count = found.members.length;
    const shown = found.more ? `The first ${count} shown: search for others` : `${count} found`;
    byId("members-status").textContent = `${shown}. ${chosen.size || "None"} selected.`;
  }

  async function find(pause) {
    const signal = nextSignal();
    list.ariaBusy = "true";
    await new Promise((resume) => setTimeout(resume, pause));
    try {
      const question = { cube: view.cube, level, search: search.value, limit: SHOWN };
      found = await ask("members", question, signal);
      showProblem(problem);
      draw();
    } catch (error) {
      if (signal.aborted) return;
      showProblem(problem, error);
    }
    list.ariaBusy = "false";
  }

  function apply() {
    dialog.close();
    go(
      setFilter(
        view,
        level,
        [...chosen].map((id) => JSON.parse(id)),
      ),
    );
  }

  byId("members-title").textContent = `Filter ${level}`;
  byId("members-apply").onclick = apply;
  byId("members-none").onclick = () => {
    chosen.clear();
    draw();
  };
  byId("members-all").onclick = () => {
    for (const box of list.querySelectorAll("input")) chosen.add(box.value);
    draw();
  };
  search.oninput = () => find(PAUSE_MS);
  dialog.onkeydown = (event) => {
    const stops = [search, ...list.querySelectorAll("input")];
    const at = stops.indexOf(event.target);
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (at < 0 || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) stops[at + step]?.focus();
    else if (at) apply();
    else stops[1]?.focus();
  };
  search.value = "";
  list.replaceChildren();
  dialog.showModal();
  find(0);
}

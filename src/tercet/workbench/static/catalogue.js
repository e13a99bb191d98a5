// Tools, resources and prompts, with what each costs. Side by side, or stacked beside an item.

import { findings } from "./content.js";
import { $, chip, counted, fill, h, number, text } from "./dom.js";

const GROUPS = [
  { title: "Tools", tone: "tool", kinds: ["tool"] },
  { title: "Resources", tone: "resource", kinds: ["resource", "template"] },
  { title: "Prompts", tone: "prompt", kinds: ["prompt"] },
];
const MAX_ROWS = 2000;
const MAX_SEGMENTS = 40;

let groups = [];
let rows = new Map();
let selected = null;
let cursor = null; // the one row that Tab stops at

const address = (item) => `#${new URLSearchParams({ item: item.key })}`;
const sum = (items) => items.reduce((total, item) => total + item.tokens, 0);

export function show(catalogue) {
  const hadFocus = $("columns").contains(document.activeElement);
  rows = new Map();
  groups = GROUPS.map((group) => ({
    ...group,
    items: catalogue.items.filter((item) => group.kinds.includes(item.kind)),
    count: h("span.count"),
    list: h("div.rows"),
  }));
  for (const item of catalogue.items) {
    const { title, description } = item.definition;
    const words = [item.name, text(title), text(description), ...item.findings.map((f) => f.rule)];
    item.words = words.join(" ").toLowerCase();
  }
  fill($("about"), about(catalogue));
  fill($("context"), contextBar(catalogue));
  fill($("columns"), groups.map(column));
  search();
  if (hadFocus) focus();
}

export function select(key) {
  rows.get(selected)?.removeAttribute("aria-current");
  selected = key;
  const row = rows.get(key);
  if (!row) return;
  row.ariaCurrent = "true";
  moveCursor(row);
  row.scrollIntoView({ block: "nearest" });
}

export const focus = () => cursor?.focus();

export function markChanged(changes) {
  for (const mark of $("columns").querySelectorAll(".changed")) mark.remove();
  for (const key of new Set(changes.map((change) => `${change.kind}:${change.name}`))) {
    rows.get(key)?.querySelector(".marks").prepend(chip("changed", "changed"));
  }
}

function about({ server, instructions, items, caveat, ...catalogue }) {
  const all = [...catalogue.findings, ...items.flatMap((item) => item.findings)];
  const verdict = all.length ? severities(all, counted) : chip("No findings", "good");
  return [
    h(
      "div.headline",
      h("h1", text(server.title || server.name)),
      h("span.marks", { title: caveat }, verdict),
    ),
    instructions &&
      h("p.instructions", { tabindex: 0 }, h("span.eyebrow", "Instructions"), instructions),
    findings(catalogue.findings),
  ];
}

function severities(found, word) {
  return ["error", "warning"].map((severity) => {
    const rules = found.filter((each) => each.severity === severity).map((each) => each.rule);
    return (
      rules.length &&
      chip(word(rules.length, severity), `${severity}.flagged`, [...new Set(rules)].join(", "))
    );
  });
}

function contextBar({ instructionTokens }) {
  const instructions = { name: "Instructions", tokens: instructionTokens };
  const parts = [...groups, { title: "Instructions", tone: "server", items: [instructions] }]
    .map((part) => ({ ...part, items: part.items.filter((item) => !item.isBehindSearch) }))
    .map((part) => ({ ...part, tokens: sum(part.items) }))
    .filter((part) => part.tokens);
  const total = sum(parts);
  const segment = (tone, item) => {
    const title = `${item.name}: ${counted(item.tokens, "token")}, ${Math.round((100 * item.tokens) / total)}%`;
    const element = h(`a.${tone}`, { title, href: item.key && address(item), tabindex: -1 });
    element.style.flexGrow = item.tokens;
    return element;
  };
  const segments = parts.flatMap(({ tone, items }) => {
    const ranked = items.toSorted((a, b) => b.tokens - a.tokens);
    const large = ranked
      .filter((item) => item.tokens * MAX_SEGMENTS * 5 >= total)
      .slice(0, MAX_SEGMENTS);
    const rest = ranked.slice(large.length);
    if (rest.length) large.push({ name: counted(rest.length, "smaller item"), tokens: sum(rest) });
    return large.map((item) => segment(tone, item));
  });
  return [
    h("p", h("span.eyebrow", "Context"), h("span", h("b", `~${number(total)}`), " tokens")),
    h("div.bar", { "aria-hidden": "true" }, segments),
    h(
      "ul.legend",
      parts.map((part) => h(`li.${part.tone}`, part.title, h("b", number(part.tokens)))),
    ),
  ];
}

function column(group) {
  const heading = h("h2", group.title, group.count, h("span.unit", "tokens"));
  return h(`section.column.${group.tone}`, { "aria-label": group.title }, heading, group.list);
}

function row(item) {
  if (!rows.has(item.key)) {
    const { title, description } = item.definition;
    const element = h(
      "a.row",
      { href: address(item), tabindex: -1 },
      h("span.name", { title: item.name }, item.name),
      h("span.marks", severities(item.findings, number)),
      h("span.tokens", number(item.tokens)),
      h("span.summary", text(description || title).slice(0, 200) || "No description"),
    );
    rows.set(item.key, element);
  }
  return rows.get(item.key);
}

function search() {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const { title, items, count, list } of groups) {
    const found = items.filter((item) => words.every((word) => item.words.includes(word)));
    list.parentNode.classList.toggle("bare", !items.length);
    const more = found.length - MAX_ROWS;
    fill(count, words.length && `${number(found.length)} of `, number(items.length));
    fill(
      list,
      found.slice(0, MAX_ROWS).map(row),
      more > 0 && h("p.note", `${number(more)} more. Search to reach them.`),
      !found.length &&
        h("p.note", items.length ? "Nothing matches." : `No ${title.toLowerCase()}.`),
    );
  }
  moveCursor($("columns").querySelector(".row"));
}

function openBestMatch() {
  const query = $("search").value.trim().toLowerCase();
  const items = groups.flatMap((group) => group.items);
  const best =
    items.find((item) => item.name.toLowerCase() === query) ??
    items.find((item) => item.name.toLowerCase().includes(query));
  const link = best ? row(best) : cursor;
  if (!link) return;
  $("search").value = "";
  search();
  select(selected);
  location.hash = link.hash;
}

function moveCursor(row) {
  if (cursor) cursor.tabIndex = -1;
  cursor = row;
  if (cursor) cursor.tabIndex = 0;
}

$("search").oninput = search;

$("search").onkeydown = (event) => {
  if (event.key === "ArrowDown") focus();
  else if (event.key === "Enter" && !event.ctrlKey && !event.metaKey) openBestMatch();
  else return;
  event.preventDefault();
};

$("columns").onkeydown = (event) => {
  const all = [...$("columns").querySelectorAll(".row")];
  const at = all.indexOf(event.target);
  const firsts = groups.map((group) => group.list.querySelector(".row")).filter(Boolean);
  const side = firsts.findIndex((first) => first.parentNode === event.target.parentNode);
  const next = {
    ArrowDown: all[at + 1],
    ArrowUp: all[at - 1] ?? $("search"),
    ArrowRight: firsts[side + 1],
    ArrowLeft: firsts[side - 1],
    Home: all[0],
    End: all.at(-1),
  }[event.key];
  if (!next) return;
  event.preventDefault();
  if (next !== $("search")) moveCursor(next);
  next.focus();
};

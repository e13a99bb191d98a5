// Puts the panes together, and routes events, addresses and keys to them.

import * as catalogue from "./catalogue.js";
import * as detail from "./detail.js";
import * as dock from "./dock.js";
import { $, copy, empty, fill, h, text, toast } from "./dom.js";
import { act, follow } from "./link.js";
import { showQuestions } from "./question.js";

const ERA_NAMES = { auto: "Automatic", modern: "Modern", legacy: "Legacy" };

let items = null;
let hostUrl = null;

const handlers = {
  status: showStatus,
  questions: showQuestions,
  wire: dock.addMessage,
  stderr: dock.addLine,
  run: (run) => (run.key.startsWith("live:") ? dock.showLive(run) : detail.showRun(run)),
  changes(event) {
    dock.addChanges(event);
    catalogue.markChanged(event.changes);
  },
  catalogue(event) {
    const { name, title, version } = event.server;
    document.title = `${text(title || name)} · Tercet`;
    fill($("server-name"), text(name), version && h("small", text(version)));
    items = new Map(event.items.map((item) => [item.key, item]));
    catalogue.show(event);
    route();
  },
};

function handle(event) {
  try {
    handlers[event.topic](event);
  } catch (error) {
    reportError(error); // and the next event still gets its turn
  }
}

function showStatus(event) {
  const { status, kind, version } = event;
  const ready = kind === "lock" ? "Lock file" : `Connected · ${version}`;
  const starting = items ? "Reloading" : "Starting";
  setStatus(status, { starting, ready, failed: "Stopped" }[status]);
  if (status === "ready") hostUrl = event.hostUrl; // it outlasts a failed start
  $("host-url").hidden = !hostUrl;
  $("era-switch").hidden = kind === "lock";
  if (!$("era").length) {
    fill(
      $("era"),
      event.eras.map((era) => h("option", { value: era }, ERA_NAMES[era] ?? era)),
    );
  }
  $("era").value = event.era;
  detail.setServer(event);
  const next = `${event.isWatching ? "Save, or press Reload," : "Press Reload"} to try again.`;
  if (status === "failed") showFailure(event.problem, next, event.log);
  if (status === "ready") $("failure").hidden = true;
  fill(
    $("vacant"),
    status === "failed" ? empty("No catalogue yet") : empty("Starting", event.target),
  );
}

function setStatus(status, label) {
  document.body.dataset.status = status;
  fill($("status"), label);
}

function showFailure(problem, advice, log) {
  const traceback = log && h("pre", { tabindex: 0 }, log);
  fill($("failure"), h("p", h("strong", problem), " ", advice), traceback).hidden = false;
  if (traceback) traceback.scrollTop = traceback.scrollHeight;
}

function route() {
  if (!items) return;
  const item = items.get(new URLSearchParams(location.hash.slice(1)).get("item"));
  document.body.classList.toggle("working", Boolean(item));
  $("vacant").hidden = true;
  $("catalogue").hidden = false;
  $("detail").hidden = !item;
  catalogue.select(item?.key);
  detail.show(item);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("theme", theme);
}

addEventListener("hashchange", () => {
  route();
  if ($("detail").hidden) catalogue.focus();
  else detail.focus();
});

addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]")) return;
  const isTyping = event.target.matches("input, textarea, select");
  const isCommand = event.ctrlKey || event.metaKey;
  if ((event.key === "/" && !isTyping) || (event.key === "k" && isCommand)) {
    $("search").focus();
    $("search").select();
  } else if (event.key === "Enter" && isCommand) detail.submit();
  else if (event.key !== "Escape" || event.target === $("search")) return;
  else if ($("detail").contains(event.target)) catalogue.focus();
  else location.hash = "";
  event.preventDefault();
});

// Whatever an action was refused for is worth a line on the screen.
addEventListener("unhandledrejection", (event) => {
  toast(event.reason.message);
  event.preventDefault();
});

$("reload").onclick = () => act("reload");
$("era").onchange = () => act("reload", { era: $("era").value });
$("host-url").onclick = () => copy(hostUrl, "the URL for hosts");
$("theme").onclick = () => {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme || usual) === "dark" ? "light" : "dark");
};
setTheme(localStorage.getItem("theme") ?? "");

follow({
  onConnect: dock.clear,
  onEvents(events) {
    dock.keepingUp(() => events.forEach(handle));
  },
  onLoss() {
    setStatus("failed", "Disconnected");
    showFailure("The workbench has stopped.", "Run tercet dev again, and open the URL it prints.");
    showQuestions({ open: [] });
  },
});

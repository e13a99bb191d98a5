// The dialog in which a server's questions are answered. Closing it is never a yes.

import { block } from "./content.js";
import { $, chip, fill, h, list, object, text } from "./dom.js";
import { form } from "./form.js";
import { act } from "./link.js";

const dialog = $("question");
let shown = null;

export function showQuestions({ open: [first] }) {
  if (first?.id === shown) return;
  shown = first?.id ?? null;
  dialog.onclose = null;
  if (!first) return dialog.close();

  const { id, method, params } = first;
  const answer = (result) => act("answer", { id, result });
  const isSampling = method === "sampling/createMessage";
  const { title, body, yes, accept } = (isSampling ? sampling : elicitation)(params);
  const refuse = (action) => answer(isSampling ? null : { action });
  const onsubmit = async (event) => {
    event.preventDefault();
    await answer(accept());
  };
  const actions = h(
    "div.actions",
    !isSampling && h("button.quiet", { onclick: () => refuse("cancel") }, "Dismiss"),
    h("span.spring"),
    h("button", { onclick: () => refuse("decline"), class: "decline" }, "Decline"),
    h("button.primary", { type: "submit" }, yes),
  );
  const heading = [h("span.eyebrow", "The server asks"), h("h2", { id: "question-text" }, title)];
  fill(dialog, h("form", { onsubmit }, heading, body, actions));
  dialog.onclose = () => dialog.open || refuse("cancel");
  if (!dialog.open) dialog.showModal();
  // The Enter that started the call must not also agree to it.
  dialog.querySelector("input, textarea, select, .decline").focus();
}

function elicitation({ message, mode, url, requestedSchema }) {
  const title = text(message);
  if (mode === "url") {
    const isWeb = /^https?:\/\//i.test(text(url));
    const accept = () => {
      if (isWeb) open(url, "_blank", "noopener,noreferrer");
      return { action: "accept" };
    };
    const warning = !isWeb && h("p.note", "This is not a web address, so it will not be opened.");
    return {
      title,
      body: [h("pre.code.address", text(url)), warning],
      yes: isWeb ? "Open" : "Accept",
      accept,
    };
  }
  const fields = object(object(requestedSchema).properties);
  const names = Object.keys(fields);
  if (!names.length || (names.length === 1 && fields.confirm?.type === "boolean")) {
    const content = names.length ? { confirm: true } : {};
    return { title, yes: "Confirm", accept: () => ({ action: "accept", content }) };
  }
  const { element, read } = form(requestedSchema, {}, { isStrict: true });
  return {
    title,
    body: element,
    yes: "Send",
    accept: () => ({ action: "accept", content: read() }),
  };
}

function sampling({ messages, systemPrompt }) {
  const turn = (role, blocks) => h("div.message", chip(text(role)), [blocks].flat().map(block));
  const reply = h("textarea", {
    "aria-label": "The model's reply",
    placeholder: "Reply as the model",
  });
  return {
    title: "What would the model say to this?",
    body: [
      systemPrompt && turn("system", { type: "text", text: systemPrompt }),
      list(messages).map((each) => turn(each?.role, each?.content)),
      reply,
    ],
    yes: "Send",
    accept: () => ({
      role: "assistant",
      model: "workbench",
      content: { type: "text", text: reply.value },
    }),
  };
}

// The page's line to `tercet dev`: actions go up, and events come down one stream.

import { parse } from "./dom.js";

const RETRY_MS = 1000;

// A schema may offer an id as a choice, and the form must send that very id back.
const isHuge = (number) => Math.abs(number) > Number.MAX_SAFE_INTEGER;

export async function act(action, fields) {
  const body = JSON.stringify({ do: action, ...fields });
  const request = fetch(`/actions${location.search}`, { method: "POST", body });
  const response = await request.catch(() => null);
  if (!response) throw new Error("The workbench has stopped.");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Hands each batch of events to `onEvents`. Every connection starts from the beginning. */
export async function follow({ onConnect, onEvents, onLoss }) {
  for (;;) {
    const response = await fetch(`/events${location.search}`).catch(() => null);
    if (response?.ok) {
      onConnect();
      for await (const lines of batches(response.body)) {
        onEvents(lines.map((line) => parse(line, isHuge)));
      }
    }
    onLoss();
    if (response?.status === 403) return; // another run has the port, with another token
    await new Promise((resume) => setTimeout(resume, RETRY_MS));
  }
}

async function* batches(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    if (lines.length) yield lines;
  }
}

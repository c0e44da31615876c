// Calls to the service. Addresses are relative, so the page works under a path prefix.

import { counted } from "./elements.js";

/** A failure in words for the reader. `status` is the HTTP status, if there was one. */
export class Problem extends Error {
  constructor(title, message, status = null, related = []) {
    super(message);
    this.title = title;
    this.status = status;
    this.related = related;
  }
}

const TITLES = {
  401: "You are not signed in",
  403: "You may not do this",
  429: "Too many questions at once",
  503: "The service is unavailable",
};

export async function get(path, headers = {}) {
  const response = await send(path, { headers }, "application/json");
  return response.json();
}

/** Passes on the passages and each written sentence as they come, and resolves to the answer. */
export async function ask(request, headers, signal, { onPassages, onSentence }) {
  const options = posting(request, headers, signal);
  const response = await send("v1/ask/stream", options, "text/event-stream");
  for await (const { name, data } of events(response.body)) {
    signal.throwIfAborted();
    if (name === "passages") onPassages(JSON.parse(data).passages);
    if (name === "sentence") onSentence(JSON.parse(data));
    if (name === "answer") return JSON.parse(data);
    if (name === "error") {
      const { error, related } = JSON.parse(data);
      throw new Problem("The question could not be answered", error.message, null, related);
    }
  }
  throw new Problem("The connection was lost", "It ended before the answer arrived.");
}

export async function post(path, request, headers, signal) {
  const response = await send(path, posting(request, headers, signal), "application/json");
  return response.json();
}

function posting(request, headers, signal) {
  return {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify(request),
    signal,
  };
}

async function send(path, options, expectedType) {
  const response = await fetch(path, { ...options, cache: "no-store", redirect: "manual" }).catch(
    () => {
      throw new Problem("The service cannot be reached", "Check your network connection.");
    },
  );
  if (response.ok && response.headers.get("Content-Type")?.startsWith(expectedType)) {
    return response;
  }
  // The service never redirects or sends a page here, but a proxy that wants a new login does.
  if (response.ok || response.type === "opaqueredirect") {
    throw new Problem("Your session may have ended", "Reload the page to sign in again.");
  }
  throw await refusal(response);
}

async function refusal(response) {
  const { status, headers } = response;
  const body = await response.json().catch(() => null);
  const cause = body?.error?.message ?? `The reply had HTTP status ${status}.`;
  const seconds = Number(headers.get("Retry-After"));
  const wait = seconds > 0 ? ` You can ask again in ${counted(seconds, "second")}.` : "";
  const title = TITLES[status] ?? (status < 500 ? "The request was refused" : "The service failed");
  return new Problem(title, cause + wait, status, body?.related);
}

/** Server-sent events, until the stream ends or breaks. EventSource cannot POST. */
async function* events(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const blocks = (unfinished + value).split(/\r?\n\r?\n/);
    unfinished = blocks.pop();
    for (const block of blocks) yield { name: field(block, "event"), data: field(block, "data") };
  }
}

function field(block, name) {
  return block
    .split(/\r?\n/)
    .filter((line) => line.startsWith(`${name}:`))
    .map((line) => line.slice(name.length + 1).trim())
    .join("\n");
}

// The turns that a question may follow up. They are sent only when the reader ticks the box.

import { byId } from "./elements.js";

// A follow-up is kept as it was answered, with its subject, so these are enough.
const TURNS_KEPT = 2;

const box = byId("follow-up");

let turns = [];
// Asked again with other options, a follow-up still follows what it followed before.
let last = null;

export function historyFor(question) {
  if (box.checked) last = { question, history: turns };
  else if (question !== last?.question) last = { question, history: [] };
  return last.history;
}

/** An abstention is no turn, so a follow-up that got one can be reworded. */
export function remember({ question, history }, { text, rewritten }) {
  if (text === null) return;
  offer([...history, { question: rewritten ?? question, answer: text }].slice(-TURNS_KEPT));
}

export function startAfresh() {
  box.checked = false;
  last = null;
}

/** What one reader was told must not reach the next, on the page or in a request. */
export function forget() {
  startAfresh();
  offer([]);
}

function offer(latest) {
  turns = latest;
  box.checked = false;
  byId("last-question").textContent = turns.at(-1)?.question ?? "";
  byId("conversation").hidden = turns.length === 0;
}

box.addEventListener("change", () => {
  const input = byId("question");
  if (box.checked && input.value === last?.question) input.value = "";
  last = null;
  input.focus();
});

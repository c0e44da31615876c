// The card of a question that was written for an answer, and its passages.

import { card, quotesView, sourcesView, voteView } from "./answer.js";
import { element, note } from "./elements.js";
import { passagesView } from "./passages.js";
import { wordsView } from "./words.js";

export function questionViews(written) {
  const { text, spans, passages } = written;
  if (text === null) {
    const reason = "No passage that you may see yields a question with this answer.";
    return [card("declined", "No question", element("p", { class: "reason" }, reason))];
  }
  const view = card(
    "answered",
    "Written question",
    wordsView(written),
    note("The model wrote this. Check that the quote answers it."),
    voteView(written),
    quotesView(written),
    sourcesView(text, spans, passages),
  );
  return [view, passagesView(passages, written, "question")];
}

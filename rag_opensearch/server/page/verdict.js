// The card of a checked claim, and its passages.

import { card, citationView, part, timingsView } from "./answer.js";
import { bar, element, note } from "./elements.js";
import { passagesView } from "./passages.js";

const HEADLINES = {
  supports: "Supported",
  refutes: "Refuted",
  not_enough_information: "Not enough information",
};

const headline = ({ label, opposing }) =>
  HEADLINES[label] + (opposing.length > 0 ? ", but passages disagree" : "");

export const announced = (verdict) => `Verdict: ${headline(verdict)}.`;

export function verdictViews(verdict) {
  const { citations, opposing, passages } = verdict;
  if (passages.length === 0) return [verdictView(verdict)];
  const weighed = { citations: [...citations, ...opposing] };
  return [verdictView(verdict), passagesView(passages, weighed, "verdict")];
}

function verdictView(verdict) {
  const { probabilities, citations, opposing, passages, timings } = verdict;
  const quotes = (side) => side.map((citation) => citationView(citation, passages));
  return card(
    "verdict",
    "Verdict",
    element("p", { class: "answer-text" }, headline(verdict)),
    bar("Supports", probabilities.supports),
    bar("Refutes", probabilities.refutes),
    bar("Not enough information", probabilities.not_enough_information),
    note(
      citations.length > 0
        ? "The model can misread a passage. Check that the quote settles your claim."
        : "No passage that you may see settles this claim.",
    ),
    part("citations", citations.length === 1 ? "Quote" : "Quotes", quotes(citations)),
    part("opposing", "Saying the opposite", quotes(opposing)),
    timingsView(timings),
  );
}

// The answer's card: while it is awaited, when it comes, and when it is declined.

import { bar, element, isolated, note, percent } from "./elements.js";
import { badge, passageId, titleOf } from "./passages.js";
import { placeView, wholeTextView } from "./places.js";
import { overlaps } from "./ranges.js";
import { joined, opening, quoteId, repeats, wordsView } from "./words.js";

export function waitingView(activity, heading = "Answer") {
  return card("waiting", heading, element("p", { class: "activity" }, activity));
}

/** The sentences so far. Without `activity`, no more will come. */
export function partsView(parts, passages, activity) {
  const answer = { ...joined(parts), passages };
  return card(
    activity ? "writing at-length" : "unfinished at-length",
    activity ? "Answer" : "Unfinished answer",
    wordsView(answer),
    activity && element("p", { class: "activity" }, activity),
    quotesView(answer),
  );
}

/** What there is to read when the model has failed. */
export const foundView = (hits) =>
  hits.length > 0 && element("section", { class: "card found" }, relatedView(hits, true));

export function declinedView({ reason, related, rewritten, timings }) {
  return card(
    "declined",
    "No answer",
    rewrittenView(rewritten),
    element("p", { class: "reason", dir: "auto" }, reason),
    note("An answer is given only with a quote to support it. Try other words, or more passages."),
    relatedView(related),
    timingsView(timings),
  );
}

export function answerView(answer) {
  const { text, confidence, spans, alternatives, passages, timings } = answer;
  const calibrated = Object.keys(answer.signals).length > 0;
  const meaning = calibrated
    ? "How often answers like this one are right."
    : "How likely the model finds this wording.";
  return card(
    answer.sentences.length > 0 ? "answered at-length" : "answered",
    "Answer",
    rewrittenView(answer.rewritten),
    wordsView(answer),
    bar("Confidence", confidence),
    note(`${meaning} Check that the source answers your question.`),
    voteView(answer),
    quotesView(answer),
    sourcesView(text, spans, passages),
    part(
      "alternatives",
      "Alternatives",
      alternatives.map((each) => row(isolated(each.text), each.probability)),
      note("Other answers that the model weighed."),
    ),
    part(
      "rivals",
      "Sources of the alternatives",
      alternatives.flatMap(({ text, citations }) =>
        citations.map((citation) => {
          const view = citationView(citation, passages);
          view.prepend(isolated(text));
          return view;
        }),
      ),
    ),
    relatedView(answer.related),
    timingsView(timings),
  );
}

function relatedView(hits, inFull = false) {
  const views = hits.map((hit) =>
    element(
      "li",
      {},
      element("h4", {}, isolated(titleOf(hit)), placeView(hit)),
      inFull
        ? element("p", { class: "passage-text", dir: "auto" }, hit.text)
        : element("p", { class: "opening", dir: "auto" }, opening(hit.text)),
      wholeTextView(hit, inFull ? "Whole text" : "Read it"),
    ),
  );
  return part("related", "Related passages, not an answer", views);
}

export function quotesView({ text, citations, passages, sentences = [], hops = 1 }) {
  const isSaid = ({ quote }) => sentences.length > 0 && repeats(text, quote);
  const views = citations.map((citation, index) => {
    const isBridge = index > citations.length - hops;
    const view = isBridge ? bridgeView(citation) : citationView(citation, passages);
    if (isSaid(citation)) view.querySelector("blockquote").remove();
    if (sentences.length > 0) {
      Object.assign(view, { id: quoteId(index), tabIndex: -1 });
      view.prepend(element("span", { class: "marker" }, `[${index + 1}]`));
    }
    return view;
  });
  const noun = citations.every(isSaid) ? "Source" : "Quote";
  return part("citations", views.length === 1 ? noun : `${noun}s`, views);
}

export function sourcesView(text, spans, passages) {
  return part(
    "sources",
    "Source of each part",
    spans.map((span) => sourceView(text, span, passages)),
    note("The figure is how much those words rest on that passage."),
  );
}

export const voteView = ({ method }) =>
  method === "vote" &&
  note("This model gives no probabilities, so the passages voted, each with its prior.");

function rewrittenView(question) {
  const quoted = element("q", { dir: "auto" }, question);
  return question != null && element("p", { class: "note rewritten" }, "Taken as ", quoted);
}

// Its passage is of the first search, which the answer does not list.
function bridgeView(citation) {
  return element(
    "li",
    {},
    element("blockquote", { dir: "auto" }, citation.quote),
    note(isolated(titleOf(citation)), placeView(citation), ", which led to a second search"),
  );
}

export function card(state, heading, ...children) {
  return element(
    "section",
    { class: `card answer ${state}`, "aria-labelledby": "answer-heading" },
    element("h2", { id: "answer-heading" }, heading),
    ...children,
  );
}

export function part(name, heading, items, footnote) {
  return (
    items.length > 0 &&
    element(
      "div",
      { class: `part ${name}` },
      element("h3", {}, heading),
      element("ul", {}, items),
      footnote,
    )
  );
}

function row(content, probability) {
  const figure = element("span", { class: "figure" }, percent(probability));
  return element("li", { class: "row" }, element("div", {}, content), figure);
}

function passageLink(index, source) {
  const attributes = { class: "passage-link", href: `#${passageId(index)}` };
  return element("a", attributes, badge(index), " ", isolated(titleOf(source)));
}

export function citationView(citation, passages) {
  const index = passages.findIndex(({ hit }) => overlaps(hit, citation));
  return element(
    "li",
    {},
    element("blockquote", { dir: "auto" }, citation.quote),
    index < 0 ? isolated(titleOf(citation)) : passageLink(index, citation),
    placeView(citation),
    // A list may run on beyond the passages that were found.
    index < 0 && wholeTextView(citation),
  );
}

function sourceView(text, { start, end, passage, posterior }, passages) {
  const piece = element("q", { dir: "auto" }, Array.from(text).slice(start, end).join(""));
  return row([piece, " from ", passageLink(passage, passages[passage].hit)], posterior);
}

export function timingsView(timings) {
  const stages = Object.entries(timings).map(([stage, seconds]) =>
    element("div", {}, element("dt", {}, stage), element("dd", {}, duration(seconds))),
  );
  return element("dl", { class: "timings", "aria-label": "Timings" }, stages);
}

const duration = (seconds) =>
  seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;

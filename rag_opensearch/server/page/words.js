// The words of an answer, with the source of each run of words and the quotes of each sentence.

import { element } from "./elements.js";
import { passageId } from "./passages.js";
import { wrapRanges } from "./ranges.js";

const LINK = /(?<![\w\]])!?\[([^[\]]*)\](?:\((?:[^()\n]|\([^()\n]*\))*\)|\[[a-z][\w -]+\])/g;
const BOLD = /(?<![\w*])\*\*([^*]+)\*\*(?![\w*])/g;
// A passage's place names these already.
const HEADINGS = /^(?:#{1,6} .*\r?\n\s*)+/;
const OPENING_LENGTH = 170;
const OMISSION = "[…]";

export const quoteId = (index) => `quote-${index + 1}`;

const withoutMarkup = (text) => text.replace(LINK, "$1").replace(BOLD, "$1");

function bare(text) {
  const plain = withoutMarkup(text).replace(/^\d+[.)] /, "");
  return ` ${plain.match(/[\p{L}\p{N}]+/gu)?.join(" ")} `;
}

/** Whether an answer says the whole quote. It leaves out markup and a lone item's number. */
export const repeats = (text, quote) => bare(text).includes(bare(quote));

export function opening(text) {
  const points = Array.from(withoutMarkup(text.replace(HEADINGS, "")).replace(/\s+/g, " "));
  if (points.length <= OPENING_LENGTH) return points.join("");
  const space = points.lastIndexOf(" ", OPENING_LENGTH);
  return `${points.slice(0, space > 0 ? space : OPENING_LENGTH).join("")} …`;
}

/** The parts of an answer that is being written, numbered as the whole answer will be. */
export function joined(parts) {
  const key = (citation) => JSON.stringify(citation);
  const quotes = new Map(parts.flatMap((part) => part.citations.map((each) => [key(each), each])));
  const keys = [...quotes.keys()];
  const sentences = [];
  let text = "";
  for (const part of parts) {
    const start = Array.from(text).length;
    text += part.text;
    if (part.text.trim() === OMISSION) continue;
    const citations = part.citations.map((each) => keys.indexOf(key(each)));
    sentences.push({ start, end: Array.from(text).length, citations });
  }
  return { text, sentences, citations: [...quotes.values()], spans: [] };
}

export function wordsView({ text, form, spans, sentences = [] }) {
  const long = sentences.length > 0;
  const pieces = long
    ? wrapRanges(text, sentences, (words, sentence) => sentenceView(words, sentence, spans))
    : wrapRanges(text, spans, spanLink);
  // No quote covers the yes or no, so it is the first piece.
  if (form === "verdict") {
    const [, verdict, rest] = pieces[0].match(/^(\S*)(.*)/s);
    pieces.splice(0, 1, element("strong", {}, verdict), rest);
  }
  return element("p", { class: long ? "answer-text long" : "answer-text", dir: "auto" }, pieces);
}

function sentenceView(words, { start, end, citations }, spans) {
  const own = spans
    .filter((span) => start <= span.start && span.end <= end)
    .map((span) => ({ ...span, start: span.start - start, end: span.end - start }));
  const markers =
    citations.length > 0
      ? citations.map(marker)
      : element("span", { class: "marker unsupported" }, "[no source]");
  return element("span", {}, wrapRanges(words, own, spanLink), " ", markers);
}

function marker(index) {
  const attributes = {
    class: "marker",
    href: `#${quoteId(index)}`,
    "aria-label": `Quote ${index + 1}`,
  };
  return element("a", attributes, `[${index + 1}]`);
}

// The stylesheet draws the number, so that a copied answer does not include it.
function spanLink(piece, { passage }) {
  const attributes = {
    href: `#${passageId(passage)}`,
    "data-passage": passage + 1,
    "aria-label": `${piece}, from passage ${passage + 1}`,
  };
  return element("a", attributes, piece);
}

// An answer's sources, and the reader that opens one with its quotes marked.

import { button, byId, element, fill, isolated, note, problemView } from "./elements.js";
import * as service from "./service.js";
import { indexOfPoint, textView } from "./text.js";

// Of a longer document, this much is shown on each side of the quote.
const AROUND = 50_000;
const OPENING_LENGTH = 200;
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

const reader = byId("reader");
let reading = null;

// A file's id is its path, and the server's folders are left out.
export const shownId = ({ doc_id: id }) => (id.startsWith("/") && id.split("/").at(-1)) || id;

export const titleOf = (source) => source.title || shownId(source);

export const sameDocument = (a, b) => a.index === b.index && a.doc_id === b.doc_id;

export const overlaps = (a, b) => sameDocument(a, b) && a.start < b.end && b.start < a.end;

/** Citations or hits, in one list for each document. */
export const byDocument = (quotes) =>
  quotes
    .filter((quote, index) => quotes.findIndex((each) => sameDocument(each, quote)) === index)
    .map((first) => quotes.filter((each) => sameDocument(each, first)));

const dateOf = ({ updated }) => DATE.format(new Date(updated));

/** `quotes` are citations or hits of one document. The title opens it. */
export function sourceView(quotes, { number, children } = {}) {
  const [first] = quotes;
  const title = button(isolated(titleOf(first)), () => read(quotes), {
    class: "title",
    "aria-haspopup": "dialog",
  });
  const badge = number && element("span", { class: "marker" }, number);
  const about = element("p", { class: "about" }, aboutView(first, whereOf(first)));
  return element("li", { class: "source" }, element("div", {}, badge, title), about, children);
}

export const markerView = (number, quotes) =>
  button(number, () => read(quotes), {
    class: "marker",
    "aria-label": `Source ${number}: ${titleOf(quotes[0])}`,
  });

export const quoteView = ({ quote }) =>
  element("blockquote", {}, textView(quote, { wrapped: true }));

/** Passages that are worth reading, with each section once. */
export function relatedView(heading, hits) {
  const same = (a, b) => sameDocument(a, b) && whereOf(a) === whereOf(b);
  const firsts = hits.filter((hit, index) => hits.findIndex((each) => same(each, hit)) === index);
  const views = firsts.map((first) =>
    sourceView(
      hits.filter((hit) => same(hit, first)),
      { children: openingView(first) },
    ),
  );
  return listView("related", heading, views);
}

export const listView = (name, heading, views, about) =>
  views.length > 0 &&
  element(
    "div",
    { class: name },
    heading && element("h3", {}, heading),
    about,
    element("ul", {}, views),
  );

function openingView({ text }) {
  const blocks = textView(text, { wrapped: true, rows: false });
  // Its place names the headings already.
  for (const each of blocks.querySelectorAll(".heading")) each.remove();
  for (const each of blocks.querySelectorAll("p, li, pre")) each.before(" ");
  const points = Array.from(blocks.textContent.replace(/\s+/g, " ").trim());
  const space = points.lastIndexOf(" ", OPENING_LENGTH);
  const cut = [...points.slice(0, space > 0 ? space : OPENING_LENGTH), " …"];
  const opening = (points.length > OPENING_LENGTH ? cut : points).join("");
  return element("p", { class: "opening", dir: "auto" }, opening);
}

const aboutView = (source, where) => [
  where ? element("span", { class: "place" }, isolated(where)) : null,
  source.updated && element("time", { datetime: source.updated }, `Updated ${dateOf(source)}`),
  linkView(source),
];

// It names its host, so that a reader sees where it leads.
function linkView({ url }) {
  const address = URL.canParse(url) && new URL(url);
  if (!["http:", "https:"].includes(address.protocol)) return false;
  const attributes = { href: address.href, target: "_blank", rel: "noopener noreferrer" };
  return element("a", attributes, `Open on ${address.host}`);
}

/** Where a citation or a hit stands in its file. The title is not said again. */
function whereOf(source) {
  const place = source.places?.[0] ?? source;
  const headings = (place.heading ?? "")
    .split(" > ")
    .filter((each) => each.toLowerCase() !== source.title.toLowerCase());
  const named = ["attachment", "page", "slide", "sheet", "row"]
    .filter((name) => place[name] != null)
    .map((name) => `${name} ${place[name]}`);
  const recognised = (source.places ?? [source]).some((each) => each.recognised);
  const origin = recognised ? "text recognised by OCR" : "";
  return [...named, headings.slice(-2).join(" › "), origin].filter(Boolean).join(", ");
}

/** The text is fetched each time, so a revocation holds. */
async function read(quotes) {
  const [first] = quotes;
  const { signal } = (reading = new AbortController());
  fill(byId("reader-title"), isolated(titleOf(first)));
  fill(byId("reader-about"), aboutView(first));
  const body = fill(byId("reader-text"), element("p", { class: "activity" }, "Opening…"));
  reader.showModal();
  try {
    const found = await service.call(
      "v1/text",
      { doc_id: first.doc_id, index: first.index },
      signal,
    );
    signal.throwIfAborted();
    fill(body, documentView(found, quotes));
    body.querySelector("mark")?.scrollIntoView({ block: "center" });
  } catch (error) {
    const gone = {
      title: "This document cannot be opened",
      message: "It was removed, or you may no longer see it.",
    };
    if (!signal.aborted) fill(body, problemView(error.status === 404 ? gone : error));
  }
}

function documentView({ text, revision }, quotes) {
  const isSame = revision === quotes[0].revision;
  const found = quotes
    .map((each) => {
      const words = each.quote ?? each.text;
      const start = isSame ? indexOfPoint(text, each.start) : text.indexOf(words);
      return { start, end: start + words.length };
    })
    .filter(({ start }) => start >= 0);
  const from = Math.max(Math.min(found[0]?.start ?? 0, ...found.map((m) => m.start)) - AROUND, 0);
  const part = text.slice(from, from + 2 * AROUND);
  const marks = found.map(({ start, end }) => ({ start: start - from, end: end - from }));
  return [
    !isSame && element("p", { class: "notice" }, "This document has changed since you asked."),
    from > 0 && note("The document begins before this."),
    textView(part, { marks, wrapped: true }),
    from + part.length < text.length && note("The document goes on."),
  ];
}

export function closeReader() {
  reading?.abort();
  reader.close();
  for (const part of ["title", "about", "text"]) fill(byId(`reader-${part}`));
}

byId("reader-close").addEventListener("click", closeReader);
reader.addEventListener("cancel", closeReader);
// The backdrop's target is the dialog itself. So is a click's, if a selection ends outside.
reader.addEventListener("mousedown", ({ target }) => target === reader && closeReader());

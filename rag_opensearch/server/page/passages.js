// The retrieved passages, with their quotes and weights.

import { bar, counted, element, isolated, note, percent } from "./elements.js";
import { placeView, wholeTextView } from "./places.js";
import { merged, overlaps, wrapRanges } from "./ranges.js";

// A file's id is its path, and the server's folders are left out.
const shownId = ({ doc_id: id }) => (id.startsWith("/") && id.split("/").at(-1)) || id;

export const titleOf = (source) => source.title || shownId(source);

export const passageId = (index) => `passage-${index + 1}`;

export const badge = (index) => element("span", { class: "badge" }, index + 1);

/** Without `answer`, the passages are still being read. `noun` is what the page calls it. */
export function passagesView(passages, answer, noun = "answer") {
  const unread = answer ? passages.filter((each) => each.posterior === null) : [];
  const unreadMass = answer?.unread_mass ?? unread.reduce((mass, each) => mass + each.prior, 0);
  const ofSeveral = new Set(passages.map(({ hit }) => hit.index)).size > 1;
  return element(
    "section",
    { class: "passages", "aria-labelledby": "passages-heading" },
    element("h2", { id: "passages-heading" }, "Passages"),
    note(
      element("b", {}, "Prior"),
      " is how relevant a passage looked before it was read. ",
      element("b", {}, "Posterior"),
      ` is how much the ${noun} rests on it.`,
      answer?.method === "fusion" && " These were read together, so they share both equally.",
      answer?.hops > 1 && " They are those of the last search.",
      unread.length > 0 &&
        ` The model left ${counted(unread.length, "passage")} unread,` +
          ` with ${percent(unreadMass)} of the prior.`,
    ),
    element(
      "ol",
      {},
      passages.map((passage, index) => passageView(passage, index, answer, ofSeveral)),
    ),
  );
}

function passageView({ hit, prior, posterior }, index, answer, ofSeveral) {
  const quotes = (answer?.citations ?? [])
    .filter((citation) => overlaps(hit, citation))
    .map(({ start, end }) => ({ start: Math.max(start - hit.start, 0), end: end - hit.start }));
  const cited = quotes.length > 0;
  return element(
    "li",
    { id: passageId(index), class: cited ? "card passage cited" : "card passage", tabindex: -1 },
    element(
      "div",
      { class: "passage-head" },
      badge(index),
      element("h3", {}, isolated(titleOf(hit)), placeView(hit)),
      cited && element("span", { class: "tag" }, "Quoted"),
      element("code", {}, isolated(shownId(hit)), ofSeveral && ` in ${hit.index}`),
    ),
    element(
      "p",
      { class: "passage-text", dir: "auto" },
      wrapRanges(hit.text, merged(quotes), (quote) => element("mark", {}, quote)),
    ),
    element(
      "div",
      { class: "weights" },
      bar("Prior", prior),
      bar("Posterior", posterior, answer ? "Not read" : "Waiting"),
    ),
    answer && wholeTextView(hit),
  );
}

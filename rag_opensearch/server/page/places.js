// Where a quote or a passage stands in its file, and the whole text around it.

import { element, isolated, note } from "./elements.js";
import * as identity from "./identity.js";
import { wrapRanges } from "./ranges.js";
import * as service from "./service.js";

/** Of a citation or a hit: where it stands, its date and its link. */
export const placeView = (source) =>
  element("span", {}, whereView(source), dateView(source), linkView(source));

const dateView = ({ updated }) =>
  updated && element("time", { class: "note updated", datetime: updated }, `updated ${updated}`);

// It names its host, so that a reader sees where it leads.
function linkView({ url }) {
  const address = URL.canParse(url) && new URL(url);
  if (!["http:", "https:"].includes(address.protocol)) return false;
  const attributes = { href: address.href, target: "_blank", rel: "noopener noreferrer" };
  return element("a", { class: "note source-link", ...attributes }, `Open on ${address.host}`);
}

// The title is not said again as a heading.
function whereView(source) {
  const place = source.places?.[0] ?? source;
  const headings = (place.heading ?? "").split(" > ");
  if (headings[0] === source.title) headings.shift();
  const named = ["page", "slide", "sheet", "row"]
    .filter((name) => place[name] != null)
    .map((name) => `${name} ${place[name]}`);
  const words = [...named, headings.join(" > ")].filter(Boolean).join(", ");
  return words !== "" && element("span", { class: "note place" }, isolated(words));
}

/** It is fetched each time it is opened, so a revocation holds. */
export function wholeTextView(hit, label = "Whole text") {
  const body = element("div");
  const view = element("details", {}, element("summary", {}, label), body);
  view.addEventListener("toggle", async () => {
    body.replaceChildren();
    if (!view.open) return;
    try {
      const which = { doc_id: hit.doc_id, index: hit.index };
      const found = await service.post("v1/text", which, identity.credentials());
      const same = found.revision === hit.revision;
      const pieces = wrapRanges(found.text, same ? [hit] : [], (own) => element("mark", {}, own));
      const text = element("p", { class: "passage-text whole", dir: "auto", tabindex: 0 }, pieces);
      body.replaceChildren(same ? "" : note("The document has changed since this search."), text);
      text.querySelector("mark")?.scrollIntoView({ block: "nearest" });
    } catch (error) {
      body.replaceChildren(note(error.message));
    }
  });
  return view;
}

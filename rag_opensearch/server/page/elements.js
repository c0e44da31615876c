// Small pieces of the page. Strings only ever become text nodes, so markup in them stays text.

export const byId = (id) => document.getElementById(id);

/** Children that are false, null or undefined are left out. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== false && child != null));
  return node;
}

/** Someone else's text, whose direction must not spread to the words around it. */
export const isolated = (text) => element("bdi", {}, text);

export const note = (...children) => element("p", { class: "note" }, ...children);

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** Rounding never makes a probability look impossible or certain. */
export function percent(probability) {
  if (probability > 0 && probability < 0.01) return "<1%";
  if (probability > 0.99 && probability < 1) return ">99%";
  return `${Math.round(probability * 100)}%`;
}

/** A labelled probability, or the words `absent` in place of a null one. */
export function bar(label, probability, absent) {
  const reading =
    probability === null
      ? [element("span", { class: "absent" }, absent)]
      : [
          element("meter", { value: probability, "aria-label": label }),
          element("span", { class: "figure" }, percent(probability)),
        ];
  const name = element("span", {}, label);
  const kind = label.toLowerCase().replaceAll(" ", "-");
  return element("div", { class: `bar ${kind}` }, name, reading);
}

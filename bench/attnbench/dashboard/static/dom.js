// Building elements. Strings always become text nodes, so users' text is never read as markup.

/** @typedef {Record<string, string | number | Falsy | ((event: never) => unknown)>} Attributes */

/**
 * el("a.quiet", {href, onclick}, "text", [more], null): attributes are optional.
 * @param {string} selector @param {Attributes | Content} [first] @param {Content[]} rest
 */
export function el(selector, first, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (first?.constructor !== Object) return fill(node, /** @type {Content} */ (first), rest);
  return fill(withAttributes(node, /** @type {Attributes} */ (first)), rest);
}

/** @template {Element} T @param {T} node @param {Attributes} attributes */
function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(node, { [name]: value });
    else if (value != null && value !== false) node.setAttribute(name, String(value));
  }
  return node;
}

/** @template {Element} T @param {T} node @param {Content[]} children */
export function fill(node, ...children) {
  node.replaceChildren();
  /** @param {Content} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child) node.append(typeof child === "number" ? String(child) : child);
  };
  add(children);
  return node;
}

/** One of the page's own. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Content} title @param {Content} subtitle @param {Content[]} content */
export function card(title, subtitle, ...content) {
  const heading = el("header", el("h2", title), subtitle && el("p.muted", subtitle));
  return el("section.card", heading, content);
}

/** @param {Content} label @param {Content} figure @param {Content} detail */
export function tile(label, figure, detail, tone = "") {
  return el("div.tile", el("span.label", label), el(`strong.${tone}`, figure), el("span", detail));
}

/** @param {string} text */
export const badge = (text, tone = "") => el(`span.badge.${tone}`, text);

/** @param {string} title @param {Content[]} advice */
export function emptyView(title, ...advice) {
  return el("section.card.empty", el("h2", title), el("p", advice));
}

/** @param {string} name @param {Blob} blob */
export function download(name, blob) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

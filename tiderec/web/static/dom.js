// Building the page. Text reaches it only as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

/** An element from "tag.class.class", with children and inline style properties. Null and false children are left out. */
export function el(spec, children = [], style = {}) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...nodes(children));
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  return node;
}

const nodes = (children) => [children].flat(Infinity).filter(Boolean);
const shown = new WeakMap();

/** Redraws only if the data has changed, which keeps selected text. The focus passes to what reads the same. */
export function fill(node, data, draw) {
  const key = JSON.stringify([data]);
  if (shown.get(node) === key) return;
  const focused = node.contains(document.activeElement) && document.activeElement;
  node.replaceChildren(...nodes(draw(data)));
  shown.set(node, key);
  if (!focused) return;
  const heir = [...node.querySelectorAll(focused.tagName)].find(({ textContent }) => textContent === focused.textContent);
  heir?.focus({ preventScroll: true });
}

/** With semicolons, since titles hold commas. */
export const listed = (parts) => parts.flatMap((part, place) => (place ? ["; ", part] : [part]));

const UNSEEN = /(^ | $| (?= )|(?<= ) |(?! )[\p{Z}\p{Cc}\p{Cf}])/u;
const codePoint = (letter) => `U+${letter.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;

/** An id, with its stray spaces and invisible characters marked. */
export function spelled(id) {
  const mark = (letter) => el("mark", letter === " " ? "␣" : codePoint(letter));
  return el("bdi", id.split(UNSEEN).map((part, place) => (place % 2 ? mark(part) : part)));
}

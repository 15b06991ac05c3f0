// The address holds the whole view, so that it can be shared and reloaded, and Back works.

import { queryOf } from "./api.js";
import { el, spelled } from "./dom.js";
import { reveal } from "./reveal.js";

/** The part of the page that each field belongs to. An address with no `part` opens at that of the first that it has. */
const PARTS = { item: "item", cart: "cart", guest: "cart", q: "items", user: "explorer", feed: "explorer", at: "explorer", day: "explorer" };
const partOf = (fields) => PARTS[Object.keys(PARTS).find(fields)];

const changesOf = new WeakMap(); // by link
let draft = {};

export function chosen() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const values = Object.fromEntries(Object.keys(PARTS).map((name) => [name, fields.get(name) || null]));
  const part = fields.get("part") ?? partOf((name) => values[name]) ?? "top";
  return { ...values, cart: fields.getAll("cart"), part, ...draft };
}

function address(changes) {
  const part = partOf((name) => name in changes) ?? chosen().part;
  const otherHistory = ("user" in changes || "feed" in changes) && { day: null };
  return `#${queryOf({ ...chosen(), part, ...otherHistory, ...changes })}`;
}

function announce() {
  for (const link of document.links) if (changesOf.has(link)) link.href = address(changesOf.get(link));
  dispatchEvent(new Event("choice"));
}

/** With `replace`, Back skips what was shown before. */
export function choose(changes, { replace = false } = {}) {
  const next = address(changes);
  draft = {};
  if (next !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", next);
  announce();
}

/** Makes a choice, and takes the reader to the part of the page that it changes. */
export function open(changes) {
  choose(changes);
  reveal(chosen().part);
}

/** Shows a choice that is still being made, and leaves the address alone. */
export function preview(changes) {
  draft = changes;
  announce();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  preview({});
  reveal(chosen().part);
});
reveal(chosen().part);

function anchor(content, changes) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(changes);
  };
  const link = Object.assign(el("a", content), { href: address(changes), onclick });
  changesOf.set(link, changes);
  return link;
}

/** The entries, with `isTwin` on those that share a title with a different one of them, or of `others`. */
export function markTwins(entries, others = []) {
  const byTitle = Map.groupBy([...entries, ...others], ({ title }) => title);
  return entries.map((entry) => ({ ...entry, isTwin: byTitle.get(entry.title).some(({ id }) => id !== entry.id) }));
}

export function itemLink({ id, title, isTwin }) {
  const name = title ? [el("bdi", title), isTwin && el("span.quiet", [" #", spelled(id)])] : spelled(id);
  return anchor(name, { item: id, q: null });
}

export const userLink = ({ id }, changes) => anchor(spelled(id), { user: id, ...changes });
export const linkIn = (family, entry) => (family === "follows" ? userLink : itemLink)(entry);

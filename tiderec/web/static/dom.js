// Small helpers. Text reaches the page only as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

/** An element from "tag.class.class", with children and inline style properties. */
export function el(spec, children = [], style = {}) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...[children].flat());
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  return node;
}

/** One line, cut short if need be, and whole in its tooltip. */
export const clipped = (spec, text) => Object.assign(el(`${spec}.clipped`, text), { title: text, dir: "auto" });

const shown = new WeakMap();

/** Redraws only if the data has changed, which keeps focus, tooltips and selected text. */
export function fill(node, data, draw) {
  const key = JSON.stringify(data);
  if (shown.get(node) !== key) node.replaceChildren(...[draw(data)].flat());
  shown.set(node, key);
}

const numbers = (options) => new Intl.NumberFormat("en", options).format;
const dates = (options) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options }).format;

export const whole = numbers({ maximumFractionDigits: 0 });
export const brief = numbers({ notation: "compact", maximumFractionDigits: 1 });
export const percent = numbers({ style: "percent", maximumFractionDigits: 1 });
export const shortDate = dates({ day: "numeric", month: "short" });
export const longDate = dates({ weekday: "short", day: "numeric", month: "short", year: "numeric" });
export const timeOfDay = dates({ timeStyle: "medium" });
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function ago(seconds) {
  const [noun, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => seconds >= size) ?? [];
  return noun ? `${counted(Math.round(seconds / size), noun)} ago` : "just now";
}

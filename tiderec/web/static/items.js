// Finding an item, what goes with it and who would buy it, and trying a cart.

import { get, itemFacts, listOf, send } from "./api.js";
import { $, el, fill, spelled } from "./dom.js";
import { choose, chosen, itemLink, markTwins, open, userLink } from "./link.js";
import { longRest, Panel } from "./panel.js";
import { counted, dotted, money, ofOthers, percent } from "./words.js";

const SHOWN = 8;
const AUDIENCE_DAYS = 7;
const AUDIENCE_PATIENCE_MS = 300_000; // it reads every shopper
const MOST_DOWNLOADED = 1_000_000;

let opened = null; // the id, title and availability of the item that is shown

const row = (link, remark) => el("li", [el("p.title", link), el("p.reason.quiet", el("bdi", remark))]);
const entryRow = (entry) => row(itemLink(entry), entry.reason);
const fillRows = (node, rows, draw, none) => fill(node, [rows, none], () => (rows.length ? rows.map(draw) : el("li.quiet", none)));

async function showMatches(words) {
  const { items } = await get("items", { q: words, k: SHOWN });
  const facts = ({ id, category, price, purchases, available }) =>
    dotted([`#${id}`, category, price != null && money(price), counted(purchases, "purchase"), !available && "withdrawn"]);
  fillRows($("matches"), items, (item) => row(itemLink(item), facts(item)), "No item has that id, or those words in its title.");
}

async function showItem({ id, inCart }) {
  const item = await itemFacts(id);
  const { title, category, price, tags = [], available } = item ?? {};
  const facts = item ? [category, price != null && money(price), ...tags, available ? "on sale" : "withdrawn"] : ["not in the catalogue"];
  fill($("item-name"), [id, title], () => (title ? el("bdi", title) : spelled(id)));
  fill($("item-facts"), [id, facts], () => ["id ", el("code", spelled(id)), ` · ${dotted(facts)}`]);
  $("add").textContent = inCart ? "See the cart" : "Add to the cart";
  $("add").onclick = () => open({ cart: [...new Set([...chosen().cart, id])] });
  opened = { id, title, available };
  for (const panel of aboutTheItem) panel.update();
}

const askAudience = (id, fields) => send("items/-/audience", { id, days: AUDIENCE_DAYS, ...fields }, AUDIENCE_PATIENCE_MS);

async function showAudience({ id, available }) {
  const { body: users, headers } = await askAudience(id, { k: SHOWN });
  const total = Number(headers.get("x-total-count"));
  const draw = ({ user, score, reason }) => row(userLink({ id: user }, { feed: "due" }), `${percent(score)} likely · ${ofOthers(reason)}`);
  fillRows($("audience"), users, draw, available === false ? "Nobody, while it is withdrawn." : "Nobody has bought it yet.");
  $("audience-total").textContent = total > users.length ? `The likeliest ${users.length} of ${counted(total, "past buyer")}` : counted(total, "past buyer");
  $("audience-foot").hidden = !total;
  $("download").textContent = "Download as CSV";
}

/** A link cannot carry the token, so the file is fetched first. */
async function downloadAudience() {
  $("download").textContent = "Preparing…";
  try {
    const { body } = await askAudience(opened.id, { k: MOST_DOWNLOADED, format: "csv" });
    const href = URL.createObjectURL(body);
    Object.assign(el("a"), { href, download: "audience.csv" }).click();
    URL.revokeObjectURL(href);
    $("download").textContent = "Download as CSV";
  } catch (error) {
    $("download").textContent = `Try again: ${error.message}`;
  }
}

async function showCart({ cart, user }) {
  const [list, ...facts] = await Promise.all([listOf(user ?? "", "products", { items: cart, k: SHOWN }), ...cart.map(itemFacts)]);
  const items = cart.map((id, place) => ({ id, title: facts[place]?.title }));
  const chip = (item) => {
    const onclick = () => {
      const rest = chosen().cart.filter((other) => other !== item.id);
      open({ cart: rest, part: rest.length ? "cart" : "items" });
    };
    const remove = Object.assign(el("button", "×"), { onclick, ariaLabel: `Take out ${item.title ?? item.id}` });
    return el("span.chip", [itemLink(item), remove]);
  };
  fill($("cart-items"), markTwins(items), (items) => items.map(chip));
  fill($("cart-owner"), user, () => (user ? ["What user ", spelled(user), " would be offered"] : "What a guest would be offered"));
  fillRows($("cart-list"), markTwins(list.items, items), entryRow, "Nothing.");
}

const showRelated = (route) => async (item) => {
  const { items } = await get(`items/-/${route}`, { id: item.id, k: SHOWN });
  fillRows($(route), markTwins(items, [item]), entryRow, "None yet.");
};

const openedItem = () => (opened && opened.id === chosen().item ? opened : null);
const aboutTheItem = [
  new Panel($("similar"), openedItem, showRelated("similar")),
  new Panel($("together"), openedItem, showRelated("together")),
  new Panel($("prospects"), openedItem, showAudience, longRest),
];
new Panel($("matches"), () => chosen().q?.trim() || null, showMatches);
new Panel($("cart"), ({ cart, user, guest } = chosen()) => (cart.length ? { cart, user: guest ? null : user } : null), showCart);
new Panel($("item"), ({ item, cart } = chosen()) => item && { id: item, inCart: cart.includes(item) }, showItem);

function markChoice() {
  const { q, guest } = chosen();
  if ($("words").value !== (q ?? "")) $("words").value = q ?? "";
  $("guest").checked = guest !== null;
}

$("words").oninput = () => choose({ q: $("words").value || null }, { replace: chosen().q !== null });
$("guest").onchange = () => choose({ guest: $("guest").checked ? "yes" : null });
$("download").onclick = downloadAudience;
addEventListener("choice", markChoice);
markChoice();

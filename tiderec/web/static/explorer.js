// One user's list, beside their purchases, at any time from now on.

import { get, watch } from "./api.js";
import { $, clipped, counted, el, fill, longDate } from "./dom.js";
import { DAY_MS, DAYS_AHEAD, Timeline } from "./timeline.js";

const PRODUCT_FEEDS = ["products", "buy-again", "discover"];
const PLAY_STEP_MS = 450;

const chosen = { user: null, feed: null };
let loaded = null; // the user's timeline, and their list as of now
let watching = new AbortController();
let player = null;

export const family = () => (PRODUCT_FEEDS.includes(chosen.feed) ? "products" : chosen.feed);

/** Offers the feeds and users that the state has, and picks some if nobody has yet. */
export function offer(families) {
  const feeds = Object.keys(families).flatMap((name) => (name === "products" ? PRODUCT_FEEDS : [name]));
  if (!feeds.length) return;
  if (!feeds.includes(chosen.feed)) choose({ feed: feeds[0] });
  const examples = families[family()].example_users;
  if (chosen.user === null && examples.length) choose({ user: examples[0] });
  const button = (text, choice) => Object.assign(clipped("button", text), { onclick: () => choose(choice) });
  fill($("feeds"), feeds, () => feeds.map((feed) => button(feed, { feed })));
  fill($("examples"), examples, () => examples.map((user) => button(user, { user })));
  markFeed();
}

function markFeed() {
  for (const tab of $("feeds").children) tab.ariaPressed = tab.textContent === chosen.feed;
}

function choose(choice) {
  Object.assign(chosen, choice);
  markFeed();
  if (choice.user) {
    $("user").value = choice.user;
    watching.abort();
    watching = new AbortController();
    watch(choice.user, watching.signal, reload);
  }
  if (chosen.user === null || chosen.feed === null) return;
  history.replaceState(null, "", `#${new URLSearchParams(chosen)}`);
  reload();
}

let drawing = false;
let redrawWanted = false;
let reloadWanted = false;

function reload() {
  reloadWanted = true;
  redraw();
}

/** One question at a time, and the latest wish last, however fast the slider moves. */
async function redraw() {
  redrawWanted = true;
  if (drawing) return;
  drawing = true;
  while (redrawWanted) {
    redrawWanted = false;
    try {
      if (reloadWanted || !loaded) await load();
      await showDay($("days").valueAsNumber);
    } catch (error) {
      loaded = null;
      $("explorer-note").textContent = error.message;
    }
    $("board").hidden = !loaded;
    $("explorer-note").hidden = Boolean(loaded);
  }
  drawing = false;
}

const listOf = ({ user, feed }, query) => get(`users/-/${encodeURIComponent(feed)}`, { id: user, ...query });

async function load() {
  reloadWanted = false;
  const [held, list] = await Promise.all([get("users/-", { id: chosen.user }), listOf(chosen)]);
  const timeline = new Timeline(held, Date.parse(list.time));
  loaded = { timeline, list };
  const facts = [counted(held.purchases, "purchase")];
  if (held.followers) facts.push(`follows ${held.following.length}`, counted(held.followers.length, "follower"));
  facts.push(list.model === "top-pop" ? "a popularity list" : `model: ${list.model}`);
  $("name").textContent = list.user;
  $("about").textContent = facts.join(" · ");
  const point = (basket) => ($("basket").textContent = basket ? Timeline.describe(basket) : "No recent purchases");
  point(timeline.baskets.at(-1));
  $("baskets").replaceChildren(...timeline.bars(point));
  $("axis").replaceChildren(...timeline.labels());
  $("board").style.setProperty("--now", timeline.place(timeline.now));
}

async function showDay(days) {
  const { timeline, list: today } = loaded;
  const time = timeline.now + days * DAY_MS;
  const list = days ? await listOf(today, { at: new Date(time).toISOString() }) : today;
  $("board").style.setProperty("--at", timeline.place(time));
  $("when").replaceChildren(longDate(time), el("span.quiet", days ? `in ${counted(days, "day")}` : "drag the slider to let time pass"));
  const placesToday = new Map(today.items.map(({ id }, place) => [id, place]));
  const rows = list.items.map((entry, place) => {
    const lane = PRODUCT_FEEDS.includes(list.feed) ? timeline.lane(entry.id) : [];
    const row = el("li.row", [drawEntry(entry, place, placesToday.get(entry.id)), el("div.track", lane)]);
    row.dataset.id = entry.id;
    return row;
  });
  glide($("list"), rows.length ? rows : [el("li.empty", "Nothing to recommend in this feed yet.")]);
}

function drawEntry({ id, title, reason, score }, place, placeToday) {
  const risen = placeToday - place;
  const [kind, move] = placeToday === undefined ? ["new", "new"] : risen > 0 ? ["up", `↑ ${risen}`] : ["down", risen ? `↓ ${-risen}` : ""];
  return el("div.entry", [
    el("span.rank", `${place + 1}`),
    el(`span.move.${kind}`, move),
    el("div", [Object.assign(clipped("p.title", title ?? id), { title: id }), clipped("p.reason.quiet", reason)]),
    el("span.score.quiet", score.toFixed(3)),
  ]);
}

/** Replaces the rows, and moves each from where its item was. */
function glide(parent, rows) {
  const tops = new Map([...parent.children].map((row) => [row.dataset.id, row.offsetTop]));
  parent.replaceChildren(...rows);
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const row of rows) {
    const top = tops.get(row.dataset.id);
    const from = top === undefined ? { opacity: 0 } : { translate: `0 ${top - row.offsetTop}px` };
    row.animate([{ ...from, offset: 0 }], { duration: 280, easing: "ease-out" });
  }
}

function play(playing) {
  clearInterval(player);
  $("play").ariaPressed = playing;
  if (!playing) return;
  if ($("days").valueAsNumber === DAYS_AHEAD) $("days").value = 0;
  player = setInterval(() => {
    $("days").stepUp();
    if ($("days").valueAsNumber === DAYS_AHEAD) play(false);
    redraw();
  }, PLAY_STEP_MS);
}

export function startExplorer() {
  $("days").max = DAYS_AHEAD;
  $("days").oninput = () => {
    play(false);
    redraw();
  };
  $("play").onclick = () => play($("play").ariaPressed !== "true");
  $("find").onsubmit = (event) => {
    event.preventDefault();
    choose({ user: $("user").value, feed: chosen.feed ?? "products" });
  };
  onhashchange = () => {
    const wish = new URLSearchParams(location.hash.slice(1));
    if (wish.get("user")) choose({ user: wish.get("user"), feed: wish.get("feed") ?? chosen.feed });
  };
  onhashchange();
}

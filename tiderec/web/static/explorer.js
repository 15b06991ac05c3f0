// One user's list, beside their history, at any time from now on.

import { get, listOf } from "./api.js";
import { arrow, departures, ids, rise, scoreIn } from "./changes.js";
import { $, el, fill, spelled } from "./dom.js";
import { FAMILIES, familyOf, isKnown } from "./feeds.js";
import { choose, chosen, linkIn, markTwins, open, userLink } from "./link.js";
import { Panel } from "./panel.js";
import { showTime } from "./slider.js";
import { Timeline } from "./timeline.js";
import { dotted, moment } from "./words.js";

let loaded = null; // the user's export, their list as of now, and the list before that one changed

/** Offers the feeds and users that the state has, and picks some if nobody has yet. */
export function offer(families) {
  const feeds = Object.keys(families).flatMap((name) => FAMILIES[name].feeds);
  const usersOf = (feed) => families[familyOf(feed)]?.example_users ?? [];
  const choices = [chosen().feed, ...feeds].filter(Boolean);
  const feed = choices.find((feed) => chosen().user || usersOf(feed).length) ?? choices[0] ?? null;
  const examples = usersOf(feed);
  const user = chosen().user ?? examples[0] ?? null;
  if (feed !== chosen().feed || user !== chosen().user) choose({ user, feed, day: chosen().day, part: chosen().part }, { replace: true });
  const button = (content, choice) => Object.assign(el("button", content), { onclick: () => choose(choice) });
  fill($("feeds"), feeds, () => feeds.map((feed) => button(feed, { feed })));
  fill($("examples"), examples, () => examples.map((user) => button(spelled(user), { user })));
  markChoice();
}

function markChoice() {
  const { user, feed } = chosen();
  for (const tab of $("feeds").children) tab.ariaPressed = tab.textContent === feed;
  if ($("user").defaultValue !== (user ?? "")) $("user").value = $("user").defaultValue = user ?? "";
  $("nobody").hidden = user !== null;
}

async function load(user, feed, revision) {
  const old = loaded?.today.user === user && loaded.today.feed === feed ? loaded : null;
  if (old && revision !== null && old.revision === revision) return old;
  const [held, today] = await Promise.all([get("users/-", { id: user }), listOf(user, feed)]);
  today.timeline = new Timeline(held, familyOf(feed), Date.parse(today.time));
  const hasChanged = old && JSON.stringify(ids(old.today)) !== JSON.stringify(ids(today));
  const earlier = isKnown(held) && old && isKnown(old.held) ? (hasChanged ? old.today : old.earlier) : null;
  return { revision, held, today, earlier };
}

async function show({ user, feed, at, day }, revision) {
  const latest = await load(user, feed, revision);
  const { held, today, earlier } = latest;
  const { timeline } = today;
  const isLater = Date.parse(at) > timeline.now;
  const [list, before] = isLater ? [{ ...(await listOf(user, feed, { at })), timeline }, today] : [today, earlier];
  const gone = markTwins(await departures(list, before), list.items);
  loaded = latest;
  showUser(held, list);
  showDay(timeline, day);
  showLegend(timeline, list.feed);
  showTime(timeline, Date.parse(list.time), at !== null && !isLater);
  showList(list, before, gone);
  $("compared").textContent = !before ? "" : `Arrows compare with the list ${isLater ? "as it is now" : `as it was on ${moment(Date.parse(before.time))}`}.`;
  fill($("left"), gone, () => gone.length > 0 && [el("h3", "Left the list"), el("ul", gone.map((entry) => drawGone(entry, timeline)))]);
}

function showUser(held, { user, feed, model, arm }) {
  const facts = FAMILIES[familyOf(feed)].facts(held);
  const tidied = user.replace(/\p{Cf}/gu, "").replace(/\s+/g, " ").trim();
  fill($("name"), user, spelled);
  $("kind").textContent = isKnown(held) ? "User" : "Unknown user";
  fill($("about"), [user, isKnown(held), facts, model, arm], ([, known]) => [
    known
      ? dotted([...facts, model === "top-pop" ? "a popularity list" : `model: ${model}`, arm && `arm: ${arm}`])
      : "Nothing is held under this id, so this is what a stranger gets.",
    !known && tidied && tidied !== user && [" Did you mean ", userLink({ id: tidied }), "?"],
  ]);
}

/** Shows the day of the history that has this date, or else the latest. */
function showDay(timeline, date) {
  const number = timeline.numberOf(date);
  const day = timeline.days[number];
  fill($("basket"), [day, timeline.family], () => (day ? timeline.describe(day) : "No history in this feed"));
  $("baskets").replaceChildren(...timeline.bars(day));
  $("axis").replaceChildren(...timeline.labels());
  $("day-before").ariaDisabled = number <= 0; // a button that is disabled outright would drop the focus
  $("day-after").ariaDisabled = number === timeline.days.length - 1;
}

/** The latest day is left out of the address, so that the page keeps to it as more come. */
function chooseDay(number) {
  const { timeline } = loaded.today;
  choose({ day: number < timeline.days.length - 1 ? timeline.dateOf(Math.max(number, 0)) : null }, { replace: true });
}

function showLegend({ family, verb }, feed) {
  const { lesser } = FAMILIES[family];
  const keys = {
    dot: verb,
    lesser,
    since: "the wait since",
    bar: "all that they did in a day",
    at: "the time of this list",
    score: feed === "due" ? "The figure is the chance of a purchase within a week." : "The figure is the model's score.",
  };
  fill($("legend"), keys, () => Object.entries(keys).map(([kind, words]) => words && el(`li.${kind}`, words)));
}

const drawGone = (entry, { family }) => el("li", [linkIn(family, entry), " ", el("span.quiet", entry.reason)]);

/** Replaces the rows, and moves each from where its item was. */
function showList(list, before, gone) {
  const { timeline } = list;
  const entries = markTwins(list.items, gone).map((entry) => ({ ...entry, cause: rise(entry, list, before) }));
  const tops = new Map([...$("list").children].map((row) => [row.dataset.id, row.offsetTop]));
  const draw = (entry, place) => {
    const row = el("li.row", [
      el("div.entry", [
        el("span.rank", `${place + 1}`),
        arrow(entry.id, list, before),
        el("div", [
          el("p.title", linkIn(timeline.family, entry)),
          el("p.reason.quiet", el("q", el("bdi", entry.reason))),
          entry.cause && el("p.cause", el("bdi", entry.cause)),
        ]),
        el("span.score.quiet", scoreIn(list.feed, entry.score)),
      ]),
      el("div.track", timeline.lane(entry.id)),
    ]);
    row.dataset.id = entry.id;
    return row;
  };
  const data = [list.feed, entries, before && ids(before), timeline.acts, Math.round(timeline.now / 3_600_000)];
  fill($("list"), data, () => (entries.length ? entries.map(draw) : el("li.empty", "Nothing to recommend in this feed yet.")));
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const row of $("list").children) {
    const top = tops.get(row.dataset.id);
    const from = top === undefined ? { opacity: 0 } : { translate: `0 ${top - row.offsetTop}px` };
    if (top !== row.offsetTop) row.animate([{ ...from, offset: 0 }], { duration: 280, easing: "ease-out" });
  }
}

const stepDay = (step) => chooseDay(loaded.today.timeline.numberOf(chosen().day) + step);
$("day-before").onclick = () => stepDay(-1);
$("day-after").onclick = () => stepDay(1);
$("baskets").onclick = ({ clientX }) => {
  const { left, width } = $("baskets").getBoundingClientRect();
  chooseDay(loaded.today.timeline.dayNear((clientX - left) / width));
};
$("find").onsubmit = (event) => {
  event.preventDefault();
  open({ user: $("user").value, feed: chosen().feed ?? "products" });
};
addEventListener("choice", markChoice);

new Panel($("board"), ({ user, feed, at, day } = chosen()) => user && feed && { user, feed, at, day }, show);

// What each family of feeds is about, and where a user's export keeps its history.

import { counted, whole } from "./words.js";

const acts = (verb, lines = [], note = () => null) =>
  lines.map((line) => ({ verb, id: line.item, title: line.title, time: Date.parse(line.time), note: note(line) }));

/** A family's `verb` is what its lists try to foresee, among its `acts`, and the rest are `lesser`. An act with no `id` has only a `title`. */
export const FAMILIES = {
  products: {
    feeds: ["products", "buy-again", "discover", "due", "recent", "trending", "new"],
    verb: "bought",
    lesser: "viewed or carted",
    things: "Items",
    tested: "basket",
    hit: "held an item from the shopper's top ten",
    popular: "Best-sellers",
    acts: (held) => [
      ...acts("viewed", held.views),
      ...acts("carted", held.carts),
      ...acts("bought", held.older_items),
      ...acts("bought", held.history),
    ],
    facts: (held) => [counted(held.purchases, "purchase"), held.views?.length && counted(held.views.length, "recent view")],
  },
  follows: {
    feeds: ["follows"],
    verb: "followed",
    things: "Accounts",
    tested: "follow",
    hit: "were of an account in the user's top ten",
    popular: "The most followed",
    acts: (held) => acts("followed", held.following.map((item, place) => ({ item, time: held.following_since?.[place] }))),
    facts: (held) => [`follows ${whole(held.following.length)}`, counted(held.followers?.length ?? 0, "follower")],
  },
  ratings: {
    feeds: ["ratings"],
    verb: "rated",
    lesser: "tagged",
    things: "Items",
    tested: "rating",
    hit: "were of an item in the user's top ten",
    popular: "The most rated",
    acts: (held) => [...acts("rated", held.ratings, ({ value }) => `${value}`), ...acts("tagged", held.tags, ({ tag }) => tag)],
    facts: (held) => [counted(held.ratings?.length ?? 0, "rating"), `trusts ${whole(held.trust?.filter(({ value }) => value > 0).length ?? 0)}`],
  },
  sites: {
    feeds: ["sites"],
    verb: "visited",
    things: "Sites",
    tested: "visit",
    hit: "were to a site in the user's top ten",
    popular: "The most visited",
    acts: (held) => [
      ...acts("visited", held.visits, ({ count }) => counted(count, "time")),
      ...acts("searched for", held.searches?.map(({ query, time }) => ({ title: query, time }))),
    ],
    facts: (held) => [counted(held.visits?.length ?? 0, "site"), counted(held.searches?.length ?? 0, "search", "searches")],
  },
};

export const familyOf = (feed) => Object.keys(FAMILIES).find((name) => FAMILIES[name].feeds.includes(feed)) ?? "products";

/** Whether anything that an event said of this user is held. */
export const isKnown = (held) =>
  Object.values(FAMILIES).some(({ acts }) => acts(held).length) ||
  [held.purchases, held.followers?.length, held.hidden?.length, held.trust?.length, held.trust_received, held.shown?.length].some(Boolean);

// How a list differs from the one that it is compared with, and why.
//
// Both lists carry the `timeline` of the user as it was when they were made.

import { itemFacts, listOf } from "./api.js";
import { el } from "./dom.js";
import { date, DAY_MS, duration, percent } from "./words.js";

const LEAVE_OUT_THE_FAMILIAR = ["discover", "follows", "ratings", "sites"];
const IGNORE_THE_WAIT = ["recent", "trending", "new"];

export const ids = (list) => list.items.map(({ id }) => id);
export const scoreIn = (feed, score) => (feed === "due" ? percent(score) : score.toFixed(3));

export function arrow(id, list, before) {
  const was = before ? ids(before).indexOf(id) : null;
  const risen = before ? was - ids(list).indexOf(id) : 0;
  if (was === -1) return el("span.move.new", "new");
  return risen > 0 ? el("span.move.up", `↑ ${risen}`) : el("span.move.down", risen ? `↓ ${-risen}` : "");
}

/** What the user has done with an item between the two lists, if anything. */
function freshAct(id, list, before) {
  const acts = list.timeline.actsOn(id);
  const known = before.timeline.actsOn(id);
  return acts.length > known.length || acts.at(-1)?.time > known.at(-1)?.time ? acts.at(-1) : null;
}

/** The wait since the user last chose the item that the entry usually follows, or else the entry itself. */
function waitFor({ id, why }, { timeline, time }) {
  const lastOf = (item) => timeline.actsOn(item).findLast((act) => act.verb === timeline.verb && act.time >= DAY_MS);
  const act = (why?.days && why.item && lastOf(why.item)) || lastOf(id);
  return act && `${duration(Date.parse(time) - act.time)} since they last ${act.verb} ${act.id === id ? "it" : (act.title ?? act.id)}`;
}

/** Why an entry has risen or come in. Null for any other. */
export function rise(entry, list, before) {
  const was = before ? ids(before).indexOf(entry.id) : null;
  if (!before || (was !== -1 && was <= ids(list).indexOf(entry.id))) return null;
  const old = before.items[was];
  const act = freshAct(entry.id, list, before);
  const onlyTimeMoved = list.timeline === before.timeline;
  const wait = onlyTimeMoved && !IGNORE_THE_WAIT.includes(list.feed) && waitFor(entry, list);
  if (act) return `just ${act.verb}`;
  if (old && entry.score <= old.score) return wait ? `${wait}; others fell` : "others have fallen past it";
  if (wait) return wait;
  if (old) return `its score rose from ${scoreIn(list.feed, old.score)} to ${scoreIn(list.feed, entry.score)}`;
  return ids(before).every((id) => ids(list).includes(id)) ? "there was room for it" : "it takes the place of one that left";
}

/** The entries that have left, each with the cause as its reason. Ranked again, one that is still allowed gets a score. */
export async function departures(list, before) {
  const gone = before?.items.filter(({ id }) => !ids(list).includes(id)) ?? [];
  if (!gone.length) return [];
  const { user, feed, time, timeline } = list;
  const rescored = await listOf(user, feed, { at: time, candidates: gone.map(({ id }) => id) });
  const why = async ({ id, score }) => {
    const act = LEAVE_OUT_THE_FAMILIAR.includes(feed) ? timeline.actsOn(id).at(-1) : null;
    const fresh = freshAct(id, list, before);
    const now = rescored.items.find((entry) => entry.id === id);
    if (act && fresh) return `just ${act.verb}, so this feed leaves it out`;
    if (act) return `${act.verb}${act.time < DAY_MS ? "" : ` on ${date(act.time)}`}, so this feed leaves it out`;
    if (fresh?.verb === timeline.verb) return `just ${fresh.verb}`;
    if (now?.score < score) return `its score fell from ${scoreIn(feed, score)} to ${scoreIn(feed, now.score)}`;
    if (now) return `others overtook it, though it scores ${scoreIn(feed, now.score)}, no less than before`;
    if (feed !== "follows" && (await itemFacts(id))?.available === false) return "withdrawn from sale";
    return feed === "follows" ? "blocked, dismissed, hidden or erased" : "dismissed, refunded, or left out by the shop's rules";
  };
  return Promise.all(gone.map(async (entry) => ({ ...entry, reason: await why(entry) })));
}

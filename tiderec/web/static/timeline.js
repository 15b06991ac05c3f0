// What a user has done, along one time axis, which runs on past the present for the slider.

import { el, listed } from "./dom.js";
import { FAMILIES } from "./feeds.js";
import { linkIn, markTwins } from "./link.js";
import { date, DAY_MS, shortDate } from "./words.js";

export const DAYS_AHEAD = 45;
const MOST_DAYS_BACK = 105;
const MOST_NAMED = 200;

const along = (place) => `${100 * place}%`;

export class Timeline {
  /** `held` is the user's export. An act with no date is taken to be from 1970. */
  constructor(held, family, now) {
    const acts = FAMILIES[family].acts(held).map((act) => ({ ...act, time: Math.min(act.time || 0, now) }));
    Object.assign(this, { family, now, verb: FAMILIES[family].verb, acts: acts.sort((one, other) => one.time - other.time) });
    this.start = now - Math.min(Math.max((now - (acts[0]?.time ?? now)) / DAY_MS + 3, DAYS_AHEAD), MOST_DAYS_BACK) * DAY_MS;
    this.days = [...Map.groupBy(acts, ({ time }) => Math.floor(time / DAY_MS)).values()];
  }

  place(time) {
    return Math.min((time - this.start) / (this.now + DAYS_AHEAD * DAY_MS - this.start), 1);
  }

  actsOn(id) {
    return this.acts.filter((act) => act.id === id);
  }

  /** The date of a day with acts, as YYYY-MM-DD. */
  dateOf(number) {
    return new Date(this.days[number][0].time).toISOString().slice(0, 10);
  }

  /** The number of the day with this date, or else of the latest. */
  numberOf(date) {
    const number = this.days.findIndex((_, number) => this.dateOf(number) === date);
    return number === -1 ? this.days.length - 1 : number;
  }

  /** The number of the day with acts that is nearest to a place on the axis. */
  dayNear(place) {
    const distances = this.days.map(([{ time }]) => Math.abs(this.place(time) - place));
    return distances.indexOf(Math.min(...distances));
  }

  /** One day's acts in words, by verb. */
  describe(day) {
    const name = (act) => [act.id ? linkIn(this.family, act) : el("q", act.title), act.note && ` (${act.note})`];
    const clause = ([verb, acts]) => {
      const distinct = [...new Map(acts.map((act) => [JSON.stringify([act.id, act.title, act.note]), act])).values()];
      const more = distinct.length > MOST_NAMED && ` and ${distinct.length - MOST_NAMED} more`;
      return [` · ${verb} `, listed(markTwins(distinct.slice(-MOST_NAMED)).map(name)), more];
    };
    return [el("b", day[0].time < DAY_MS ? "Undated" : date(day[0].time)), [...Map.groupBy(day, ({ verb }) => verb)].map(clause)];
  }

  /** A bar for each day, as tall as its acts are many. Its solid part is the share of the family's own verb. */
  bars(picked) {
    const days = this.days.filter(([{ time }]) => time >= this.start);
    const most = Math.max(...days.map(({ length }) => length));
    return days.map((day) =>
      el(day === picked ? "i.picked" : "i", [], {
        left: along(this.place(day[0].time)),
        height: along(day.length / most),
        "--solid": along(day.filter(({ verb }) => verb === this.verb).length / day.length),
      }),
    );
  }

  labels() {
    const labels = [];
    for (let time = this.now + 30 * DAY_MS; this.place(time) > 0.03; time -= 30 * DAY_MS) {
      labels.push(el("span", time === this.now ? "now" : shortDate(time), { left: along(this.place(time)) }));
    }
    return labels;
  }

  /** A dot for each act on one item, hollow for a lesser one such as a view, and a dotted line for the wait since. */
  lane(id) {
    const acts = this.actsOn(id);
    if (!acts.length) return el("span.never.quiet", `not ${this.verb} before`);
    const [first, last] = [acts[0], acts.at(-1)].map(({ time }) => Math.max(this.place(time), 0));
    const dot = ({ time, verb }) => el(verb === this.verb ? "i" : "i.lesser", [], { left: along(this.place(time)) });
    return [
      el("hr", [], { left: along(first), width: along(last - first) }),
      el("hr.since", [], { left: along(last) }),
      acts.filter(({ time }) => time >= this.start).map(dot),
      el("span.latest.quiet", [el("small", `${acts.at(-1).verb} `), (last ? shortDate : date)(acts.at(-1).time)]),
    ];
  }
}

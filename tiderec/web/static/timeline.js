// A user's purchases along one time axis, which runs on past the present for the slider.

import { counted, el, longDate, shortDate } from "./dom.js";

export const DAY_MS = 86_400_000;
export const DAYS_AHEAD = 45;
const MOST_DAYS_BACK = 105;

const along = (place) => `${100 * place}%`;

export class Timeline {
  /** `held` is the user's export. */
  constructor(held, now) {
    const lines = [...(held.older_items ?? []), ...(held.history ?? [])];
    this.lines = lines.map((line) => ({ ...line, time: Date.parse(line.time) }));
    this.now = now;
    const daysKnown = Math.max(0, ...this.lines.map(({ time }) => (now - time) / DAY_MS));
    this.start = now - Math.min(Math.max(daysKnown + 3, DAYS_AHEAD), MOST_DAYS_BACK) * DAY_MS;
    const visible = this.lines.filter(({ time }) => time >= this.start && time <= now);
    this.baskets = [...Map.groupBy(visible, ({ time }) => Math.floor(time / DAY_MS)).values()];
  }

  place(time) {
    return (time - this.start) / (this.now + DAYS_AHEAD * DAY_MS - this.start);
  }

  static describe(basket) {
    const names = basket.map(({ item, title }) => title ?? item);
    return `${shortDate(basket[0].time)} · ${counted(basket.length, "item")}: ${names.join(", ")}`;
  }

  /** A bar for each day's purchases. */
  bars(onPoint) {
    const most = Math.max(...this.baskets.map(({ length }) => length));
    return this.baskets.map((basket) => {
      const bar = el("i", [], { left: along(this.place(basket[0].time)), height: along(basket.length / most) });
      return Object.assign(bar, { title: Timeline.describe(basket), onpointerenter: () => onPoint(basket) });
    });
  }

  labels() {
    const labels = [];
    for (let time = this.now + 30 * DAY_MS; this.place(time) > 0.03; time -= 30 * DAY_MS) {
      labels.push(el("span", time === this.now ? "now" : shortDate(time), { left: along(this.place(time)) }));
    }
    return labels;
  }

  /** A dot for each purchase of one item, and a dotted line for the wait since the last. */
  lane(item) {
    const times = this.lines.filter((line) => line.item === item).map(({ time }) => Math.min(time, this.now));
    if (!times.length) return [el("span.quiet", "not bought before")];
    const [first, last] = [Math.min(...times), Math.max(...times)].map((time) => Math.max(this.place(time), 0));
    const dot = (time) => Object.assign(el("i", [], { left: along(this.place(time)) }), { title: longDate(time) });
    return [
      el("hr", [], { left: along(first), width: along(last - first) }),
      el("hr.since", [], { left: along(last) }),
      ...times.filter((time) => time >= this.start).map(dot),
    ];
  }
}

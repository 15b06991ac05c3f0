// Numbers and times as people read them. Times are in UTC.

const numbers = (options) => new Intl.NumberFormat("en", options).format;
const dates = (options) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", ...options }).format;

export const DAY_MS = 86_400_000;

export const whole = numbers({ maximumFractionDigits: 0 });
export const money = numbers({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const brief = numbers({ notation: "compact", maximumFractionDigits: 1 });
export const percent = numbers({ style: "percent", maximumFractionDigits: 1 });
export const signed = numbers({ style: "percent", maximumFractionDigits: 1, signDisplay: "exceptZero" });
export const shortDate = dates({ day: "numeric", month: "short" });
export const date = dates({ day: "numeric", month: "short", year: "numeric" });
export const longDate = dates({ weekday: "short", day: "numeric", month: "short", year: "numeric" });
export const timeOfDay = dates({ timeStyle: "medium" });
export const moment = (time) => `${date(time)}, ${timeOfDay(time)} UTC`;

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
export const dotted = (parts) => parts.filter(Boolean).join(" · ");

/** A reason speaks to the user whose list it is in. This words it about them. It must name no item. */
export const ofOthers = (reason) => reason.replace(/\byour\b/g, "their").replace(/\byou\b/g, "they");

export function duration(ms) {
  const [noun, size] = [["day", DAY_MS], ["hour", 3_600_000]].find(([, size]) => ms >= size) ?? ["minute", 60_000];
  return counted(Math.round(ms / size), noun);
}

export const ago = (seconds) => (seconds >= 60 ? `${duration(seconds * 1000)} ago` : "just now");

// The state of the server, and how good its lists are.

import { drawChart, headline } from "./chart.js";
import { $, el, fill } from "./dom.js";
import { FAMILIES, familyOf } from "./feeds.js";
import { chosen } from "./link.js";
import { ago, brief, counted, date, longDate, percent, shortDate, sum, timeOfDay, whole } from "./words.js";

const MINUTE_MS = 60_000;
const MOST_MINUTES = 5;
const FEW_TESTS = 30;
let heardAt = null;

export function showState(text, tone = "") {
  Object.assign($("state"), { textContent: text, className: `pill ${tone}` });
}

/** What is on the page may be out of date, so it fades, and the rates of "now" are taken down. */
export function showAway(state, tone) {
  showState(state, tone);
  document.body.classList.add("away");
  $("clock").textContent = heardAt ? `The page is as it was at ${timeOfDay(heardAt)} UTC` : "";
  for (const figure of [$("throughput"), $("lag")]) headline(figure, "–", "not known");
}

export function showOverview({ status, samples, fallback_share }) {
  const [clock, family] = [Date.parse(status.clock), familyOf(chosen().feed)];
  heardAt = Date.now();
  document.body.classList.remove("away");
  showState(status.caught_up ? "Live" : "Ready", "good");
  $("clock").textContent = status.clock ? `Stream time ${longDate(clock)}, ${timeOfDay(clock)} UTC` : "";
  $("welcome").hidden = Object.keys(status.feeds).length > 0;
  showRates(samples, status.lag_events);
  showHits(status.feeds[family]?.hits, family);
  showFacts(status, family, fallback_share);
}

/** The axis grows a minute at a time, ahead of the samples, so that none is left out until it is too old. */
function showRates(samples, waiting) {
  const end = samples.at(-1)?.time ?? 0;
  const minutes = Math.min(Math.floor((end - (samples[0]?.time ?? 0)) / MINUTE_MS) + 1, MOST_MINUTES);
  const recent = samples.filter(({ time }) => time >= end - minutes * MINUTE_MS);
  const plot = (figure, name, remark) =>
    drawChart(figure, {
      points: recent.map((sample) => [sample.time, sample[name]]),
      range: [end - minutes * MINUTE_MS, end],
      ends: [`${minutes} min ago`, "now"],
      least: 10,
      label: brief,
      note: !waiting && recent.every((sample) => !sample[name]) && remark,
    });
  const { events = 0, lists = 0, lag_ms = 0 } = samples.at(-1) ?? {};
  headline($("throughput"), whole(events), `events and ${counted(Math.round(lists), "list")} a second`);
  headline($("lag"), `${whole(lag_ms)} ms`, `longest wait, ${whole(waiting)} queued`);
  plot($("throughput"), "events", "No events lately");
  plot($("lag"), "lag_ms", "Nothing is waiting");
}

function showHits(hits, family) {
  const { tested, hit, popular } = FAMILIES[family];
  const trend = (hits?.trend ?? []).map((point) => ({ ...point, time: Date.parse(point.time) }));
  const range = [trend[0]?.time ?? 0, trend.at(-1)?.time ?? 0];
  const hasTrend = range[1] > range[0];
  $("hits-feed").textContent = `the ${family} feed`;
  headline($("hits"), hits ? percent(hits.rate) : "–", `of ${tested}s ${hit}`);
  drawChart($("hits"), {
    points: trend.map(({ time, rate }) => [time, rate]),
    rival: trend.map(({ time, popular_rate }) => [time, popular_rate]),
    band: [...trend.map(({ time, low }) => [time, low]), ...trend.map(({ time, high }) => [time, high]).reverse()],
    range,
    ends: hasTrend ? range.map((time) => (date(range[0]) === date(range[1]) ? `${shortDate(time)}, ${timeOfDay(time)}` : date(time))) : [],
    least: 0.01,
    label: percent,
    note: !hasTrend && `A trend appears as ${tested}s come in over time`,
  });
  fill($("hits-words"), [hits, family], () =>
    hits && [
      el("p", [el("span.key", `${popular} alone: ${percent(hits.popular_rate)}.`), ` ${judged(hits)}`]),
      el("p", progressOf(hits.progress)),
      el("p.quiet", [
        `From a sample of ${counted(hits.tests, tested)} since ${date(Date.parse(hits.since))}, each tried on the list made just before it. `,
        `The 95% interval is ${percent(hits.low)} to ${percent(hits.high)}.`,
        hasTrend && ` The band is that of each point, which has about ${counted(trend.at(-1).tests, tested)}.`,
      ]),
    ],
  );
}

function judged({ rate, popular_rate, margin, tests }) {
  if (tests < FEW_TESTS) return "The sample is too small to say which is better.";
  if (Math.abs(rate - popular_rate) <= margin) return "The gap could be chance.";
  return `The lists do clearly ${rate > popular_rate ? "better" : "worse"}.`;
}

function progressOf(progress) {
  if (!progress || progress.later.tests < FEW_TESTS) return "It is too early to say whether it is improving.";
  const { earlier, later, margin } = progress;
  const change = later.rate - earlier.rate;
  const verdict = Math.abs(change) <= margin ? "No clear change" : change > 0 ? "Improving" : "Getting worse";
  return [el("strong", verdict), `: ${percent(earlier.rate)} in the sample's first half, and ${percent(later.rate)} in its second.`];
}

function showFacts(status, family, fallbackShare) {
  const feed = status.feeds[family];
  const facts = {
    "Events received": whole(sum(Object.values(status.events)) - (status.events.tick ?? 0)),
    [`${FAMILIES[family].things} known`]: feed && whole(feed.catalogue),
    Model: feed?.model,
    Refits: feed && whole(feed.refits),
    "Latest refit": feed?.refit_age_seconds == null ? null : ago(feed.refit_age_seconds),
    "Popularity lists": fallbackShare === null ? null : `${percent(fallbackShare)} of late`,
    "State on disk": `${(status.state_bytes / 2 ** 20).toFixed(1)} MB`,
  };
  const draw = ([name, value]) => el("div", [el("dt", name), el("dd", value ?? "–")]);
  fill($("facts"), Object.entries(facts), (pairs) => pairs.map(draw));
}

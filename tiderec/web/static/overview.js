// Everything on the page that is not about one user.

import { drawChart } from "./chart.js";
import { $, ago, brief, clipped, counted, el, fill, longDate, percent, timeOfDay, whole } from "./dom.js";

const REJECTS_SHOWN = 8;
const GROUP_ITEMS_SHOWN = 5;
const sum = (values) => values.reduce((total, value) => total + value, 0);

export function showState(text, tone = "") {
  Object.assign($("state"), { textContent: text, className: `pill ${tone}` });
}

export function showOverview({ status, samples, rejects, fallback_share }, family) {
  showState(status.ready ? (status.caught_up ? "Live" : "Ready") : `Not ready: ${status.detail}`, status.ready ? "good" : "");
  const clock = Date.parse(status.clock);
  $("clock").textContent = status.clock ? `Stream time ${longDate(clock)}, ${timeOfDay(clock)} UTC` : "";
  $("welcome").hidden = !status.ready || Object.keys(status.feeds).length > 0;
  showRates(samples, status.lag_events);
  showHits(status.feeds[family], family);
  showFacts(status, status.feeds[family], fallback_share);
  showRejects(rejects, status.rejected);
}

function showRates(samples, waiting) {
  const end = samples.at(-1)?.time ?? 0;
  const minutes = Math.max(1, Math.floor((end - (samples[0]?.time ?? 0) + 5000) / 60000));
  const recent = samples.filter(({ time }) => time >= end - minutes * 60000);
  const axis = { range: [end - minutes * 60000, end], ends: [`${minutes} min ago`, "now"] };
  const idle = recent.every(({ events }) => !events);
  const { events = 0, lists = 0, lag_ms = 0 } = samples.at(-1) ?? {};
  drawChart($("throughput"), {
    ...axis,
    value: whole(events),
    caption: `events and ${counted(Math.round(lists), "list")} a second`,
    points: recent.map((sample) => [sample.time, sample.events]),
    least: 10,
    label: brief,
    note: idle && "No events lately",
  });
  drawChart($("lag"), {
    ...axis,
    value: `${whole(lag_ms)} ms`,
    caption: `longest wait, ${whole(waiting)} queued`,
    points: recent.map((sample) => [sample.time, sample.lag_ms]),
    least: 10,
    label: brief,
    note: idle && "Nothing is waiting",
  });
}

function showHits(feed, family) {
  const points = feed?.hit_curve ?? [];
  const range = [points[0]?.[0] ?? 0, points.at(-1)?.[0] ?? 1];
  const tested = family === "products" ? "basket" : "event";
  drawChart($("hits"), {
    value: feed?.hit_rate == null ? "–" : percent(feed.hit_rate),
    caption: `of recent ${tested}s were foreseen`,
    points,
    range,
    ends: points.length > 1 ? [`${counted(range[1] - range[0], "test")} ago`, "now"] : [],
    least: 0.01,
    label: percent,
    note: points.length < 2 && "The model tests itself as it learns",
  });
}

function showFacts(status, feed, fallbackShare) {
  const facts = {
    Events: whole(sum(Object.values(status.events)) - (status.events.tick ?? 0)),
    Catalogue: feed && whole(feed.catalogue),
    Model: feed?.model,
    Refits: feed && whole(feed.refits),
    "Latest refit": feed?.refit_age_seconds == null ? null : ago(feed.refit_age_seconds),
    "Popularity lists": fallbackShare === null ? null : percent(fallbackShare),
    "State on disk": `${(status.state_bytes / 2 ** 20).toFixed(1)} MB`,
  };
  const draw = ([name, value]) => el("div", [el("dt", name), el("dd", value ?? "–")]);
  fill($("facts"), Object.entries(facts), (pairs) => pairs.map(draw));
}

function showRejects(rejects, total) {
  $("reject-count").textContent = total ? `${whole(total)} in all` : "";
  const draw = ({ time, reason, message, original }) =>
    el("div.reject", [
      el("span.quiet", timeOfDay(Date.parse(time))),
      el("span.pill.bad", reason),
      clipped("span", message),
      clipped("code", original),
    ]);
  fill($("rejects"), rejects.slice(-REJECTS_SHOWN).reverse(), (latest) =>
    latest.length ? latest.map(draw) : el("p.empty", "None lately. An invalid event would appear here, with the reason."),
  );
}

export function showGroups(groups) {
  const largest = Math.max(1, ...groups.map(({ members }) => members));
  const draw = (group, place) =>
    el(
      "article.card.group",
      [
        el("div.toolbar", [
          el("h3", `Group ${place + 1}`),
          el("span.quiet", `${counted(group.members, "member")} · ${counted(group.items, "item")}`),
        ]),
        el("div.share", [], { "--share": percent(group.members / largest) }),
        el("ol", group.top.slice(0, GROUP_ITEMS_SHOWN).map(({ id, title }) => clipped("li", title ?? id))),
      ],
      { "--hue": (205 + place * 58) % 360 },
    );
  fill($("groups"), groups, () =>
    groups.length ? groups.map(draw) : el("p.card.empty", "None yet. A model that has groups finds them when it is refitted."),
  );
}

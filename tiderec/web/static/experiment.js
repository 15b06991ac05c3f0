// What the lists have earned: the experiment's verdict, its arms, the slots and the items.

import { get } from "./api.js";
import { $, el, fill } from "./dom.js";
import { chosen } from "./link.js";
import { Panel } from "./panel.js";
import { money, percent, signed, whole } from "./words.js";

/** A cell repeats its heading, for a screen too narrow for columns. */
function table(subject, columns, rows) {
  const cell = (heading, content) => el("td", [el("small", heading), content]);
  const line = ([name, row]) => el("tr", [el("th", el("bdi", name)), Object.entries(columns).map(([heading, of]) => cell(heading, of(row)))]);
  const headings = [subject, ...Object.keys(columns)].map((heading) => el("th", heading));
  return el("table", [el("thead", el("tr", headings)), el("tbody", Object.entries(rows).map(line))]);
}

const SUMS = {
  Users: ({ users }) => whole(users),
  Clicks: ({ clicks }) => whole(clicks),
  "Click rate": ({ click_rate }) => (click_rate === null ? "–" : percent(click_rate)),
  Purchases: ({ purchases }) => whole(purchases),
  Revenue: ({ revenue }) => money(revenue),
};

function drawLift({ lift }) {
  if (!lift) return "–";
  const tone = lift.low > 0 ? ".better" : lift.high < 0 ? ".worse" : "";
  return [el(`b${tone}`, signed(lift.estimate)), el("span.quiet", ` (${signed(lift.low)} to ${signed(lift.high)})`)];
}

function drawExperiment({ experiment, is_running, verdict, warnings, measure, control, arms, method }) {
  const columns = {
    "Lift (95% interval)": drawLift,
    [`${measure === "revenue" ? "Revenue" : "Purchases"} a user`]: ({ per_user }) => money(per_user),
    Model: ({ model }) => model,
    "Planned share": ({ share }) => percent(share),
    ...SUMS,
  };
  return [
    el("h2", verdict),
    warnings.map((warning) => el("p.problem", warning)),
    el("p.quiet", ["The experiment ", el("q", experiment), ` ${is_running ? "is running" : "has ended"}. Lifts are over the control, `, el("q", control), `. Method: ${method}.`]),
    table("Arm", columns, arms),
  ];
}

function drawSlots(title, slots) {
  const note = "Purchases and revenue here are of items that had been shown in the slot. That is no proof of cause.";
  return [el("h3", title), el("p.quiet", note), table("Slot", { "Lists shown": ({ shown }) => whole(shown), ...SUMS }, slots)];
}

/** The experiment's own slots, each named with its arm. */
const slotsOfArms = (arms) =>
  Object.fromEntries(Object.entries(arms).flatMap(([arm, { slots }]) => Object.entries(slots).map(([slot, sums]) => [`${arm}: ${slot}`, sums])));

function drawItems(items) {
  const { Purchases, Revenue } = SUMS;
  const rows = Object.fromEntries(items.map((one) => [one.title ? `${one.title} (${one.item})` : one.item, one]));
  return [el("h3", "Items that have earned most after being shown, for all time"), table("Item", { Purchases, Revenue }, rows)];
}

function drawFinished(finished) {
  return [el("h3", "Earlier experiments"), finished.map(({ experiment, verdict }) => el("p", [el("q", experiment), `: ${verdict}`]))];
}

const hasAny = (rows) => Object.keys(rows).length > 0;

async function show() {
  fill($("report"), await get("report"), (report) => [
    report.experiment !== null && el("div", drawExperiment(report)),
    hasAny(slotsOfArms(report.arms)) && el("div", drawSlots("The experiment's slots", slotsOfArms(report.arms))),
    hasAny(report.slots) && el("div", drawSlots("Everyone's slots, for all time", report.slots)),
    hasAny(report.items) && el("div", drawItems(report.items)),
    hasAny(report.finished) && el("div", drawFinished(report.finished)),
  ]);
}

new Panel($("report"), () => chosen().feed && "report", show);

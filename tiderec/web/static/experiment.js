// What the lists have earned: the experiment's verdict, its arms, and the slots.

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
  Purchases: ({ purchases }) => whole(purchases),
  Revenue: ({ revenue }) => money(revenue),
};

function drawLift({ lift }) {
  if (!lift) return "–";
  const tone = lift.low > 0 ? ".better" : lift.high < 0 ? ".worse" : "";
  return [el(`b${tone}`, signed(lift.estimate)), el("span.quiet", ` (${signed(lift.low)} to ${signed(lift.high)})`)];
}

function drawExperiment({ experiment, is_running, verdict, warnings, measure, arms, method }) {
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
    el("p.quiet", ["The experiment ", el("q", experiment), ` ${is_running ? "is running" : "has ended"}. Lifts are over the first arm. Method: ${method}.`]),
    table("Arm", columns, arms),
  ];
}

function drawSlots(slots) {
  const note = "Purchases and revenue here are of items that had been shown in the slot. That is no proof of cause.";
  return [el("h3", "Slots"), el("p.quiet", note), table("Slot", { "Lists shown": ({ shown }) => whole(shown), ...SUMS }, slots)];
}

async function show() {
  fill($("report"), await get("report"), (report) => [
    report.experiment !== null && el("div", drawExperiment(report)),
    Object.keys(report.slots).length > 0 && el("div", drawSlots(report.slots)),
  ]);
}

new Panel($("report"), () => chosen().feed && "report", show);

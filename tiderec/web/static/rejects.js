// Invalid events: a sign at the top of the page, and each reason with its count and its latest examples.

import { $, el, fill } from "./dom.js";
import { open } from "./link.js";
import { ago, counted, moment, sum, timeOfDay, whole } from "./words.js";

const unfolded = new Set();

export function showRejects({ status, started, samples, rejects, reject_counts }) {
  const reasons = Object.entries(reject_counts).sort(([, one], [, other]) => other - one);
  const count = sum(Object.values(reject_counts));
  const since = `since the server started on ${moment(Date.parse(started))}`;
  const age = rejects.length && samples.length && (samples.at(-1).time - Date.parse(rejects.at(-1).time)) / 1000;
  $("reject-sign").hidden = !count;
  $("reject-sign").textContent = `${counted(count, "event")} rejected${rejects.length ? `, the latest ${ago(age)}` : ""}. See why`;
  const others = status.rejected > count ? ` Earlier runs or other workers rejected ${whole(status.rejected - count)} more.` : "";
  $("reject-count").textContent = `${count ? whole(count) : "None"} ${since}.${others}`;
  fill($("rejects"), [reasons, rejects], () =>
    reasons.map(([reason, count]) =>
      el("div.reason-group", [
        el("p.inline", [el("span.pill.bad", reason), el("b", whole(count))]),
        el("div", rejects.filter((one) => one.reason === reason).reverse().map(draw)),
      ]),
    ),
  );
}

function draw({ number, time, message, original, size }) {
  const isCut = new TextEncoder().encode(original).length < size;
  const node = el("details.reject", [
    el("summary", [el("span.quiet", timeOfDay(Date.parse(time))), " ", el("bdi", message)]),
    el("pre", original),
    isCut && el("p.quiet", `This is the beginning of ${counted(size, "byte")}.`),
  ]);
  return Object.assign(node, { open: unfolded.has(number), ontoggle: () => unfolded[node.open ? "add" : "delete"](number) });
}

$("reject-sign").onclick = () => open({ part: "rejected" });

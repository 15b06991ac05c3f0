// The groups that the model has found, each by what sets it apart.

import { get } from "./api.js";
import { $, el, fill } from "./dom.js";
import { familyOf } from "./feeds.js";
import { chosen, linkIn } from "./link.js";
import { Panel } from "./panel.js";
import { counted, percent, whole } from "./words.js";

const SHOWN = 5;

/** The server counts the traits afresh for each load, and takes no events meanwhile. */
const rest = (ms) => Math.min(50 * ms, 30_000);

const times = (lift) => el("span.quiet", `${lift.toFixed(1)}×`);

function draw(groups, family) {
  const largest = Math.max(...groups.map(({ core_members }) => core_members), 1);
  return groups.map((group, place) =>
    el(
      "article.card.group",
      [
        el("div.toolbar", [el("h3", `Group ${place + 1}`), el("span.quiet", counted(group.core_members, "member"))]),
        el("div.share", [], { "--share": percent(group.core_members / largest) }),
        el("p.chips", group.categories.map(({ id, lift }) => el("span.chip", [el("bdi", id), " ", times(lift)]))),
        el("ol", group.top.slice(0, SHOWN).map((one) => el("li", [linkIn(family, one), el("span.quiet", [`by ${whole(one.people)} · `, times(one.lift)])]))),
        !group.top.length && !group.categories.length && el("p.quiet", "Nothing sets it apart by more than chance would."),
      ],
      { "--hue": (205 + place * 58) % 360 },
    ),
  );
}

new Panel(
  $("groups"),
  () => chosen().feed && familyOf(chosen().feed),
  async (family) =>
    fill($("groups"), (await get("groups"))[family] ?? [], (groups) =>
      groups.length ? draw(groups, family) : el("p.card.empty", "None yet. A model that has groups finds them when it is refitted."),
    ),
  rest,
);

// What opens comes into view and takes the focus.
//
// Parts of the page load at different times, and each moves what is below it. So the part that was asked for is put
// back in view after every load, until all have ended or the reader moves by themselves.

import { $ } from "./dom.js";

let wanted = null;
let loads = 0;

export function reveal(part) {
  wanted = { part, hasFocus: false };
  settle();
}

/** Runs a load that may move things. */
export async function whileLoading(load) {
  loads += 1;
  try {
    await load();
  } finally {
    loads -= 1;
    settle();
  }
}

function settle() {
  if (wanted?.part === "top") {
    scrollTo(0, 0);
    wanted = null;
  }
  const part = wanted && $(wanted.part);
  const failure = part?.previousElementSibling?.matches(".note.problem") && part.previousElementSibling;
  const target = [failure, part].find((node) => node && node.checkVisibility());
  if (!target) return;
  target.scrollIntoView();
  if (!wanted.hasFocus && target.ariaBusy !== "true") {
    Object.assign(target.querySelector("h2, h3") ?? target, { tabIndex: -1 }).focus({ preventScroll: true });
    wanted.hasFocus = true;
  }
  if (!loads) wanted = null;
}

for (const type of ["wheel", "touchmove", "pointerdown", "keydown"]) {
  addEventListener(type, () => (wanted = null), { capture: true, passive: true });
}

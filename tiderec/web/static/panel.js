// A part of the page that keeps up with the reader's choices and with the server.

import { el } from "./dom.js";
import { whileLoading } from "./reveal.js";

/** How long the server is left alone after a load that took this long. */
const briefRest = (ms) => Math.min(4 * ms, 10_000);
export const longRest = (ms) => 50 * ms;

const panels = [];
let revision = null;

/** Has every panel load again, if the server's state is not the one that it shows. Null: the state is unknown. */
export function keepUp(latest) {
  revision = latest;
  for (const panel of panels) panel.update();
}

export class Panel {
  #shown = { wish: "null", revision: null };
  #restUntil = 0;
  #isLoading = false;

  /** `wish()` says what should be shown, as JSON, or null for nothing. `show(wish, revision)` loads and draws it. */
  constructor(node, wish, show, rest = briefRest) {
    Object.assign(this, { node, wish, show, rest, note: el("p.note") });
    this.note.role = "status";
    this.note.hidden = node.hidden = true;
    node.before(this.note);
    panels.push(this);
    addEventListener("choice", () => this.update());
  }

  /** One question at a time, and the latest wish last, however fast they come. */
  async update() {
    if (this.#isLoading) return;
    const wish = this.wish();
    const wanted = { wish: JSON.stringify(wish), revision };
    const isNew = wanted.wish !== this.#shown.wish;
    const isStale = revision !== null && revision !== this.#shown.revision && performance.now() >= this.#restUntil;
    if (revision === null) this.#shown.revision = null;
    if (!isNew && !isStale) return;
    this.#shown = wanted;
    if (wish === null) this.node.hidden = this.note.hidden = true;
    else await whileLoading(() => this.#load(wish, isNew));
    if (JSON.stringify(this.wish()) !== wanted.wish) this.update();
  }

  async #load(wish, isNew) {
    const began = performance.now();
    this.#isLoading = true;
    this.node.ariaBusy = isNew;
    if (isNew && this.node.hidden) this.#say("Loading…", "note");
    try {
      await this.show(wish, revision);
      this.#restUntil = performance.now() + this.rest(performance.now() - began);
      this.node.hidden = false;
      this.note.hidden = true;
    } catch (error) {
      if (!("status" in error)) reportError(error);
      this.#shown.revision = null; // so it is tried again when the server next answers
      this.node.hidden ||= isNew;
      this.#say(`This could not be ${this.node.hidden ? "loaded" : "brought up to date"}: ${error.message}.`, "note problem");
    }
    this.node.ariaBusy = this.#isLoading = false;
  }

  #say(textContent, className) {
    Object.assign(this.note, { textContent, className, hidden: false });
  }
}

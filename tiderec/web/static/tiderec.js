// Puts tiderec's lists on a shop's pages, and reports what visitors do with them. See docs/tasks/storefront.md.
//
// A page gives commands with `(window.tiderec ??= []).push(["view", "tea"])`, which is harmless if this never loads.
// Nothing is stored or sent before the command `agree`.

const SERVER = new URL(".", import.meta.url);
const GUEST = "tiderec_guest"; // a cookie, so that the shop's server can tell whose order it is
const SIGNED_IN = "tiderec_signed_in"; // the same token once it is spent, kept to sign out with
const COOKIE_SECONDS = 180 * 86_400;
const PATIENCE_MS = 5000;
const RETRY_MS = 2000;
const SEEN_PX = 100; // of a rail's height, from which it counts as shown
const MOST_EVENTS = 100;
const ENTRY = "[data-tiderec-item]";

let hasAgreed = false;
let customer = null; // their token, which is never stored
let visitor = null; // a promise of the token in use
let changesOfVisitor = 0;

const warn = (error) => console.warn(`tiderec: ${error.message}`);
const newId = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
const once = (type) => new Promise((resolve) => document.addEventListener(type, resolve, { once: true }));
const ready = Promise.all([
  document.readyState === "loading" && once("DOMContentLoaded"),
  document.prerendering && once("prerenderingchange"),
]);

// Who the visitor is

const cookie = (name) => document.cookie.match(`(?:^|; )${name}=([^;]+)`)?.[1];

function setCookie(name, value) {
  const seconds = value && hasAgreed ? COOKIE_SECONDS : 0;
  const secure = location.protocol === "https:" ? "; secure" : "";
  document.cookie = `${name}=${value ?? ""}; path=/; max-age=${seconds}; samesite=lax${secure}`;
}

/** `keepalive` lets a request outlive its page. An error has the `status` of the reply, if there was one. */
async function post(path, token, body) {
  if (!hasAgreed) throw new Error("the visitor has not agreed");
  const reply = await fetch(new URL(path, SERVER), {
    method: "POST",
    headers: token ? { authorization: `Bearer ${token}`, "content-type": "application/json" } : {},
    body: JSON.stringify(body),
    credentials: "omit",
    referrerPolicy: "strict-origin",
    keepalive: path !== "page",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const answer = await reply.json().catch(() => ({})); // a proxy's error page is not JSON
  answer.rejected?.forEach(warn);
  if (reply.ok || answer.rejected) return answer;
  throw Object.assign(new Error(answer.error ?? `the reply was ${reply.status}`), { status: reply.status });
}

/** Whether a sign-in or a sign-out is done with. If it is not, the next page tries again. */
const settled = (request) => request.then(() => true, (error) => error.status === 401 || warn(error));

async function identify() {
  await ready;
  const token = customer;
  const guest = cookie(GUEST);
  if (token) {
    if (guest && (await settled(post("sign-in", guest, { token })))) {
      setCookie(SIGNED_IN, guest);
      setCookie(GUEST, null);
    }
    return token;
  }
  if (cookie(SIGNED_IN) && (await settled(post("sign-out", cookie(SIGNED_IN))))) setCookie(SIGNED_IN, null);
  if (guest) return guest;
  const minted = (await post("guest")).token;
  if (!cookie(GUEST)) setCookie(GUEST, minted); // another tab may have been quicker
  return cookie(GUEST) ?? minted;
}

function currentToken() {
  return (visitor ??= identify().catch((error) => {
    visitor = null;
    throw error;
  }));
}

/** Posts as the visitor. A guest whose token has run out or been spent starts afresh. */
async function ask(path, body, token = currentToken()) {
  const changes = changesOfVisitor;
  const used = await token;
  try {
    return await post(path, used, body);
  } catch (error) {
    if (error.status !== 401 || customer || changes !== changesOfVisitor) throw error;
    if (visitor === token) visitor = null;
    if (cookie(GUEST) === used) setCookie(GUEST, null);
    return post(path, await currentToken(), body);
  }
}

// Events

const outbox = [];
let sending = Promise.resolve();

function record(event) {
  outbox.push({ id: newId(), ...event });
  queueMicrotask(flush);
}

/** Events have ids, so it is safe to send them again when no reply has come. */
function flush() {
  while (hasAgreed && outbox.length) {
    const events = outbox.splice(0, MOST_EVENTS);
    const token = currentToken();
    const retry = async () => post("events", await token, events);
    const sent = ask("events", events, token).catch((error) => {
      if (error.status < 500) warn(error);
      else setTimeout(() => retry().catch(warn), RETRY_MS);
    });
    sending = Promise.all([sending, sent]);
  }
}

// Rails

const rails = new Map(); // by element
let drawings = 0;

/** The catalogue's text stays text, and its addresses are used only if they are of the web. */
function bind(element, entry) {
  for (const name of ["text", "alt", "href", "src"]) {
    if (!(name in element.dataset)) continue;
    const found = element.dataset[name].split(".").reduce((within, key) => within?.[key], entry);
    const value = ["string", "number"].includes(typeof found) ? String(found) : "";
    delete element.dataset[name];
    if (name === "text") element.textContent = value;
    else if (name === "alt" || isWebAddress(value)) element.setAttribute(name, value);
  }
}

function isWebAddress(text) {
  try {
    return text !== "" && /^https?:$/.test(new URL(text, document.baseURI).protocol);
  } catch {
    return false;
  }
}

class Rail {
  #showing = null; // the `shown` event of the entries in place, once they may be reported
  #isReported = false;

  constructor(element) {
    this.element = element;
    this.slot = element.dataset.tiderecRail;
    this.template = element.querySelector("template");
    this.own = this.#entries(); // the shop's, which stay when there is no list
    this.startsHidden = element.hidden;
    this.marker = document.createElement("span");
    this.marker.style.cssText = `position: absolute; width: 1px; height: ${SEEN_PX}px; pointer-events: none`;
    const threshold = Array.from({ length: 51 }, (_, step) => step / 50);
    this.observer = new IntersectionObserver((changes) => changes.some(isSeen) && this.#report(), { threshold });
    for (const type of ["click", "auxclick"]) element.addEventListener(type, (event) => this.#clicked(event), true);
  }

  get request() {
    return JSON.parse(this.element.dataset.request || "{}");
  }

  /** A rail that stays hidden is watched by its place, so that every arm of an experiment counts the same visitors. */
  show(list) {
    this.#place(list.items.length ? list.items.map((entry) => this.#drawn(entry)) : this.own);
    this.element.dispatchEvent(new CustomEvent("tiderec:drawn", { detail: list, bubbles: true }));
    const items = this.#entries().map((entry) => entry.dataset.tiderecItem);
    if (JSON.stringify(items) !== JSON.stringify(this.#showing?.items)) {
      this.#showing = { type: "shown", id: newId(), slot: this.slot, items };
      this.#isReported = false;
    }
    if (this.element.hidden) this.element.before(this.marker);
    this.observer.observe(this.element.hidden ? this.marker : this.element);
  }

  clear() {
    if (this.#showing) this.#place(this.own);
    this.#showing = null;
  }

  #entries() {
    return [...this.element.querySelectorAll(ENTRY)];
  }

  #drawn(entry) {
    const node = document.importNode(this.template.content.firstElementChild, true);
    for (const element of [node, ...node.querySelectorAll("*")]) bind(element, entry);
    node.dataset.tiderecItem = entry.id;
    return node;
  }

  #place(entries) {
    this.observer.disconnect();
    this.marker.remove();
    if (entries !== this.own || this.#entries().some((entry) => !this.own.includes(entry))) {
      for (const entry of this.#entries()) entry.remove();
      this.template.before(...entries);
    }
    this.element.hidden = this.startsHidden && !entries.length;
  }

  #report() {
    this.observer.disconnect();
    this.marker.remove();
    if (!this.#isReported) record(this.#showing);
    this.#isReported = true;
  }

  /** A second click on an entry has the id of the first, and so counts once. */
  #clicked({ target, button }) {
    const control = target.closest("a[href], button");
    const entry = control?.closest(ENTRY);
    if (!entry || !this.#showing || button > 1) return;
    const item = entry.dataset.tiderecItem;
    this.#report();
    if (control.matches("[data-dismiss]")) {
      record({ type: "dismiss", item });
      (entry.nextElementSibling?.querySelector("a[href]") ?? entry.previousElementSibling?.querySelector("a[href]"))?.focus();
      entry.remove();
    } else {
      record({ type: "click", id: `${this.#showing.id}-${this.#showing.items.indexOf(item)}`, slot: this.slot, item });
    }
  }
}

const isSeen = ({ isIntersecting, intersectionRect, boundingClientRect }) =>
  isIntersecting && intersectionRect.height >= Math.min(SEEN_PX, boundingClientRect.height) - 1;

/** The page's events go first, so that its lists reflect them. Only the latest call draws. */
async function draw() {
  const drawing = ++drawings;
  await ready;
  flush();
  await sending;
  if (!hasAgreed || drawing !== drawings) return;
  await currentToken();
  for (const element of rails.keys()) if (!element.isConnected) rails.delete(element);
  const wanted = [...document.querySelectorAll("[data-tiderec-rail]")].map((element) => {
    if (!rails.has(element)) rails.set(element, new Rail(element));
    return rails.get(element);
  });
  if (!wanted.length) return;
  const named = wanted.map((rail, place) => [`${place + 1}. ${rail.slot}`, rail]); // JSON would reorder bare numbers
  const page = await ask("page", { rails: Object.fromEntries(named.map(([name, rail]) => [name, rail.request])) });
  if (drawing === drawings) for (const [name, rail] of named) rail.show(page.rails[name]);
}

// Commands

/** One person's lists must not stay up for the next, even if the server is down. */
function changeVisitor() {
  changesOfVisitor += 1;
  visitor = null;
  for (const rail of rails.values()) rail.clear();
  draw().catch(warn);
}

const sender = (type) => (item) => record({ type, item });
const COMMANDS = {
  ...Object.fromEntries(["view", "cart", "uncart", "dismiss", "undismiss"].map((type) => [type, sender(type)])),
  draw: () => draw().catch(warn),
  agree() {
    if (hasAgreed) return;
    hasAgreed = true;
    changeVisitor();
  },
  refuse() {
    hasAgreed = false;
    outbox.length = 0;
    for (const name of [GUEST, SIGNED_IN]) setCookie(name, null);
    changeVisitor();
  },
  signIn(token) {
    if (!token || token === customer) return;
    customer = token;
    changeVisitor();
  },
  signOut() {
    if (!customer) return;
    if (visitor) flush();
    outbox.length = 0;
    customer = null;
    setCookie(GUEST, null);
    changeVisitor();
  },
};

function obey(...commands) {
  for (const [name, ...values] of commands) {
    if (Object.hasOwn(COMMANDS, name)) COMMANDS[name](...values);
    else warn(new Error(`there is no command ${name}; choose from ${Object.keys(COMMANDS).join(", ")}`));
  }
}

const queue = (window.tiderec ??= []);
queue.push = obey;
obey(...queue.splice(0));

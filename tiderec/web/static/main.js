// Asks for the status once a second. All else on the page is loaded again when that has changed.

import { get, token } from "./api.js";
import { $ } from "./dom.js";
import "./experiment.js";
import { offer } from "./explorer.js";
import "./groups.js";
import "./items.js";
import { showAway, showOverview, showState } from "./overview.js";
import { keepUp } from "./panel.js";
import { showRejects } from "./rejects.js";
import { whileLoading } from "./reveal.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const page = document.querySelector("main");

function show(overview) {
  const { ready, detail, feeds, events, clock } = overview.status;
  if (!ready) return wait(`Not ready: ${detail}`);
  page.hidden = false;
  $("waiting").hidden = true;
  offer(feeds);
  showOverview(overview);
  showRejects(overview);
  keepUp(JSON.stringify([overview.started, events, clock, Object.values(feeds).map(({ refits }) => refits)]));
}

function wait(state, tone) {
  showAway(state, tone);
  keepUp(null);
}

async function poll() {
  try {
    const overview = !document.hidden && (await get("status", {}, PATIENCE_MS));
    if (overview) await whileLoading(() => show(overview));
  } catch (error) {
    if (error.status === 401) return askForToken();
    if (!("status" in error)) reportError(error);
    wait("No answer from the server", "bad");
  }
  setTimeout(poll, POLL_MS);
}

function askForToken() {
  showState("Locked");
  page.hidden = $("waiting").hidden = true;
  $("sign-in").hidden = false;
  const [odd] = token.get()?.match(/[^ -~]/u) ?? [];
  const hint = odd ? ` It holds the character ${odd}, which may have come from copying it.` : "";
  $("token-problem").textContent = token.get() ? `The server did not accept that token.${hint}` : "";
  $("token").focus();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token.set($("token").value);
  location.reload();
};

const setTheme = (theme) => (document.documentElement.style.colorScheme = theme);
$("theme").onclick = () => {
  const theme = localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  setTheme((localStorage.theme = theme === "dark" ? "light" : "dark"));
};
setTheme(localStorage.theme ?? "");

const address = new URL(".", location.href).href;
const secret = token.get() ? `\n  -H "Authorization: Bearer $TIDEREC_HTTP_TOKEN" \\` : "";
$("try-curl").textContent = `curl ${address}events \\${secret}
  -H 'Content-Type: application/json' \\
  -d '{"type": "purchase", "user": "ann", "item": "tea"}'`;
$("try-feed").textContent = `tiderec feed orders.csv \\\n  --url ${address}`;
$("metrics-link").hidden = Boolean(token.get()); // a link cannot carry the token

poll();

import { get, token } from "./api.js";
import { $ } from "./dom.js";
import { family, offer, startExplorer } from "./explorer.js";
import { showGroups, showOverview, showState } from "./overview.js";

const POLL_MS = 1000;
const page = document.querySelector("main");
let groupsKey = null;

async function refresh() {
  const overview = await get("status");
  const { feeds, events, ready } = overview.status;
  if (page.hidden && ready) {
    page.hidden = false;
    startExplorer();
  }
  offer(feeds);
  showOverview(overview, family());
  const key = JSON.stringify([family(), feeds[family()]?.refits, events.erase]);
  if (ready && key !== groupsKey) {
    showGroups((await get("groups"))[family()] ?? []);
    groupsKey = key;
  }
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    if (error.status === 401) return askForToken();
    showState("No answer from the server", "bad");
    console.error(error);
  }
  setTimeout(poll, POLL_MS);
}

function askForToken() {
  showState("Locked");
  page.hidden = true;
  $("sign-in").hidden = false;
  $("token-problem").textContent = token.get() ? "The server did not accept that token." : "";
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

// @ts-check
// Signing in, and keeping the page fresh.

import { WrongToken, get, token } from "./api.js";
import { byId, messageOf } from "./dom.js";
import { countOf } from "./format.js";
import { needsAttention, showJobs } from "./jobs.js";
import { fetchRuns, showRuns } from "./runs.js";

const refreshInterval = 2000;
const signIn = byId("sign-in", HTMLFormElement);
const tokenField = byId("token", HTMLInputElement);
const signOut = byId("sign-out", HTMLElement);
const summary = byId("summary", HTMLElement);
const offline = byId("offline", HTMLElement);

let timer = 0;
let refreshes = 0;

/** @param {boolean} signedIn */
function showConsole(signedIn) {
  byId("console", HTMLElement).hidden = signOut.hidden = summary.hidden = !signedIn;
  signIn.hidden = signedIn;
  if (signedIn) return;
  byId("rules", HTMLDialogElement).close();
  tokenField.focus();
}

/** @param {import("./api.js").Status} status */
function showSummary({ jobs, version }) {
  const unwell = jobs.filter(needsAttention).length;
  const verdict = unwell === 0 ? "all is well" : `${unwell} ${unwell === 1 ? "needs" : "need"} attention`;
  summary.textContent = `${countOf(jobs.length, "job")}, ${verdict}`;
  byId("version", HTMLElement).textContent = version;
  document.title = `${unwell ? `(${unwell}) ` : ""}rowcall on ${location.host}`;
}

async function refresh() {
  clearTimeout(timer);
  if (token.get() === null) return showConsole(false);
  // Only the newest refresh may draw, since answers can overtake each other.
  const mine = ++refreshes;
  try {
    const [status, runs] = await Promise.all([get("status"), fetchRuns()]);
    if (mine !== refreshes) return;
    showSummary(status);
    showJobs(status);
    showRuns(runs, status);
    showConsole(true);
    offline.textContent = "";
  } catch (failure) {
    if (mine !== refreshes) return;
    if (failure instanceof WrongToken) {
      token.forget();
      offline.textContent = "";
      byId("sign-in-problem", HTMLElement).textContent = failure.message;
      return showConsole(false);
    }
    offline.textContent = `What is shown is out of date. Trying to reach the agent: ${messageOf(failure)}`;
  }
  timer = setTimeout(refresh, document.hidden ? 30 * refreshInterval : refreshInterval);
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(tokenField.value.trim());
  signIn.reset();
  refresh();
});
signOut.addEventListener("click", () => {
  token.forget();
  location.reload();
});
document.addEventListener("outdated", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();

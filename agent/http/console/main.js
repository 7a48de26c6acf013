// @ts-check
// Signing in, the head of the page, and which view is shown.

import { addressOf, currentAddress } from "./address.js";
import { WrongToken, get, token } from "./api.js";
import { byId, messageOf } from "./dom.js";
import { countOf } from "./format.js";
import { jobsView } from "./jobs.js";
import { keepFresh, refreshAtOnce } from "./refresh.js";
import { rulesView } from "./rules.js";
import { runsView } from "./runs.js";
import { recall, remember } from "./storage.js";

const views = new Map([
  ["jobs", jobsView],
  ["runs", runsView],
  ["rules", rulesView],
]);
const main = byId("console", HTMLElement);
const tabs = byId("views", HTMLElement);
const signIn = byId("sign-in", HTMLFormElement);
const signInProblem = byId("sign-in-problem", HTMLElement);
const tokenField = byId("token", HTMLInputElement);
const signOut = byId("sign-out", HTMLElement);
const offline = byId("offline", HTMLElement);

/** @type {?boolean} Whether what has been drawn was for the read_token; null until something has. */
let drawnReadOnly = null;

// Only a new page is sure to keep nothing that the last token has fetched, in the views or in their modules.
function startAfresh() {
  main.hidden = true;
  location.reload();
}

function currentView() {
  return views.get(currentAddress().view) ?? jobsView;
}

function focusTitle() {
  currentView().section.querySelector("h2")?.focus({ preventScroll: true });
}

/** @param {boolean} signedIn */
function showConsole(signedIn) {
  const wasSigningIn = !signIn.hidden;
  main.hidden = tabs.hidden = signOut.hidden = byId("standing", HTMLElement).hidden = !signedIn;
  signIn.hidden = signedIn;
  offline.textContent = "";
  if (signedIn && wasSigningIn) focusTitle();
  if (!signedIn && !wasSigningIn) tokenField.focus();
}

/** @param {import("./types.js").Overview} overview */
function showSummary({ names, unwell, version, read_only }) {
  const summary = byId("summary", HTMLAnchorElement);
  const verdict = unwell === 0 ? "all is well" : `${unwell} ${unwell === 1 ? "needs" : "need"} attention`;
  summary.textContent = `${countOf(names.length, "job")}, ${verdict}`;
  summary.href = addressOf("jobs", { show: unwell ? "unwell" : "" });
  summary.classList.toggle("unwell", unwell > 0);
  byId("read-only", HTMLElement).hidden = !read_only;
  byId("version", HTMLElement).textContent = version;
  document.title = `${unwell ? `(${unwell}) ` : ""}rowcall on ${location.host}`;
}

/** @param {string} why */
function showOutOfDate(why) {
  offline.textContent = `${main.hidden ? "" : "What is shown is out of date. "}${why}`;
  byId("summary", HTMLElement).textContent = "no answer";
  document.title = `(?) rowcall on ${location.host}`;
}

/** @param {unknown} failure */
function showFailure(failure) {
  if (failure instanceof WrongToken) {
    token.set(null);
    if (drawnReadOnly !== null) {
      remember("sign-in-problem", failure.message);
      return startAfresh();
    }
    signInProblem.textContent = failure.message;
    showConsole(false);
  } else {
    showOutOfDate(`Trying to reach the agent: ${messageOf(failure)}`);
  }
}

/** @returns {Promise<() => void>} */
async function fetchView() {
  if (token.get() === null) return () => showConsole(false);
  const [view, { query }] = [currentView(), currentAddress()];
  const [overview, draw] = await Promise.all([get("jobs", view.jobsWanted(query)), view.load(query)]);
  return () => {
    // The agent may have been told to take this token as its read_token.
    if (drawnReadOnly === false && overview.read_only) return startAfresh();
    drawnReadOnly = overview.read_only;
    showSummary(overview);
    draw(overview);
    showConsole(true);
  };
}

function followAddress() {
  const { view, query } = currentAddress();
  if (!views.has(view)) history.replaceState(null, "", addressOf("jobs"));
  const current = currentView();
  for (const each of views.values()) each.section.hidden = each !== current;
  for (const tab of [...tabs.querySelectorAll("a")]) {
    tab.setAttribute("aria-current", String(views.get(tab.hash.slice(2)) === current));
  }
  current.enter(query);
  refreshAtOnce();
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(tokenField.value.trim());
  signInProblem.textContent = "";
  signIn.reset();
  followAddress();
});
signOut.addEventListener("click", () => {
  token.set(null);
  startAfresh();
});
document.addEventListener("keydown", (event) => {
  const search = currentView().section.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || isTyping || !(search instanceof HTMLInputElement)) return;
  event.preventDefault();
  search.focus();
  search.select();
});
window.addEventListener("hashchange", () => {
  followAddress();
  // Among the rules, the focus stays on the one that was chosen.
  if (currentView().section.contains(document.activeElement) && currentView() === rulesView) return;
  focusTitle();
  scrollTo(0, 0);
});
signInProblem.textContent = recall("sign-in-problem");
remember("sign-in-problem", null);

keepFresh(
  async () => {
    const draw = await fetchView().catch((failure) => () => showFailure(failure));
    return () => {
      document.body.classList.remove("loading");
      draw();
    };
  },
  () => showOutOfDate("Waiting for the agent to answer.")
);
followAddress();

// @ts-check
// The line of one run, and what unfolds below it: its tries and its row.

import { addressOf } from "./address.js";
import { get } from "./api.js";
import { button } from "./buttons.js";
import { element, link } from "./dom.js";
import { countOf, duration, indented, localTime, relative } from "./format.js";
import { discardRuns, retryRuns, sendOvertakenRun } from "./steering.js";

/**
 * @typedef {import("./types.js").Run} Run
 * @typedef {{now: string, readOnly: boolean, removedSinks: string[][], triesAreOpen: boolean, redraw: () => void}} Setting
 */

/** @type {Set<string>} The runs whose tries the user has folded or unfolded. */
const toggledTries = new Set();
/** @type {Map<string, string>} The text of the rows that are unfolded, by run. */
const unfoldedRows = new Map();

export function foldAll() {
  toggledTries.clear();
  unfoldedRows.clear();
}

/** @param {Run} run @returns {string} */
function identityOf(run) {
  return `${run.id} ${run.job} ${run.sink}`;
}

/** @param {Run} run */
async function toggleRow(run) {
  if (unfoldedRows.delete(identityOf(run))) return;
  const { row, cut } = await get("row", { job: run.job, id: run.id });
  unfoldedRows.set(identityOf(run), indented(row) + (cut ? "\n… The rest is not shown." : ""));
}

/** @param {Run} run */
function toggleTries(run) {
  if (!toggledTries.delete(identityOf(run))) toggledTries.add(identityOf(run));
}

/** @param {Run} run @returns {Element} */
function triesOf({ attempts, duration_ms, found, table }) {
  const items = attempts.map(({ time, outcome, detail }) =>
    element(
      "li",
      {},
      element("time", { datetime: time, title: time }, localTime(time)),
      element(`span.pill.${outcome}`, {}, outcome),
      detail && element("span.error", {}, detail)
    )
  );
  const origin = `Found ${table ? `in ${table} ` : ""}at ${localTime(found)}.`;
  const took = duration_ms !== null && ` The last try took ${duration_ms ? duration(duration_ms / 1000) : "under 1ms"}.`;
  return element("div", {}, element("ol.attempts", {}, ...items), element("p.quiet", {}, origin, took));
}

/** @param {Run} run @param {boolean} canBeSent @returns {import("./dom.js").Child[]} */
function steeringOf(run, canBeSent) {
  // One that has not been tried has an error if it is held up, as by an outage.
  const hasFailed = run.status === "failed" || (run.status === "queued" && run.tries > 0);
  if (!hasFailed && !(run.status === "queued" && run.error)) return [];
  const choice = { job: run.job, sink: run.sink, id: run.id };
  const what = `the run of ${run.key_text || run.id} for ${run.sink}`;
  const retry = run.overtaken
    ? button("Send anyway", () => sendOvertakenRun(choice, what))
    : button("Retry", () => retryRuns(choice));
  return [hasFailed && canBeSent && retry, button("Discard", () => discardRuns(choice, what), { name: "button.danger" })];
}

/** @param {Run} run @param {Setting} setting @returns {Element[]} */
export function runLines(run, { now, readOnly, removedSinks, triesAreOpen, redraw }) {
  const identity = identityOf(run);
  const hasTries = run.attempts.length > 0;
  // A try that finds the sink unreachable is listed, but not counted in `tries`.
  const tries = Math.max(run.tries, run.attempts.length);
  const isFinished = ["ok", "skipped"].includes(run.status);
  const isRemoved = !isFinished && removedSinks.some(([job, sink]) => job === run.job && sink === run.sink);
  const hasRow = !isFinished && !readOnly;
  const showsTries = hasTries && triesAreOpen !== toggledTries.has(identity);
  const row = hasRow ? unfoldedRows.get(identity) : undefined;
  /** @param {string} key @param {string} label @param {boolean} isOpen @param {(run: Run) => unknown} toggle */
  const fold = (key, label, isOpen, toggle) => {
    const made = button(label, () => Promise.resolve(toggle(run)).then(redraw), { key });
    made.setAttribute("aria-expanded", String(isOpen));
    return made;
  };

  const line = element(
    "tr",
    { "data-key": identity, tabindex: "-1" },
    element("td", {}, element(`span.pill.${run.status}`, {}, run.status)),
    element("td.key", { title: run.table ?? "" }, run.key_text && link(addressOf("runs", { search: run.key_text }), "a", run.key_text)),
    element("td", { title: localTime(run.time) }, relative(run.time, now)),
    element("td.path", {}, element("div", {}, `${run.job} → ${run.sink}`)),
    element(
      "td.event",
      {},
      element("span.kind", {}, run.event),
      link(addressOf("runs", { search: run.id }), "a", element("code", {}, run.id))
    ),
    element(
      "td.error",
      {},
      run.error && element("div", {}, run.error),
      run.overtaken && element("p.quiet", {}, "overtaken: a later event of this row has been delivered"),
      isRemoved && element("p.quiet", {}, "not sent, since its job or sink is no longer configured"),
      run.next_try && !isRemoved && element("p.quiet", { title: localTime(run.next_try) }, `next try ${relative(run.next_try, now)}`)
    ),
    element(
      "td.steer",
      {},
      hasTries && fold("tries", countOf(tries, "try", "tries"), showsTries, toggleTries),
      hasRow && fold("row", "Row", row !== undefined, toggleRow),
      ...(readOnly ? [] : steeringOf(run, !isRemoved))
    )
  );
  if (!showsTries && row === undefined) return [line];
  const details = element("td", { colspan: "7" }, showsTries && triesOf(run), row && element("pre", { tabindex: "0" }, row));
  return [line, element("tr.details", { "data-key": `details ${identity}` }, details)];
}

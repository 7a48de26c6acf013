// @ts-check
// The table of runs, and its filter.

import { askForRefresh, get, steerRuns } from "./api.js";
import { button, byId, element, patch } from "./dom.js";
import { duration, indented, relative } from "./format.js";

/** @typedef {import("./api.js").Run} Run */

const mostRuns = 200;
const filter = {
  job: byId("filter-job", HTMLSelectElement),
  status: byId("filter-status", HTMLSelectElement),
  text: byId("filter-text", HTMLInputElement),
};
for (const field of Object.values(filter)) field.addEventListener("change", askForRefresh);
filter.text.addEventListener("input", askForRefresh);

/** @type {Map<string, string>} The text of the rows that are unfolded, by run. */
const unfolded = new Map();

/** @param {Run} run @returns {string} */
function keyOf(run) {
  return `${run.id} ${run.job} ${run.sink}`;
}

/** @param {string} job */
export function showFailedRuns(job) {
  filter.job.value = job;
  filter.status.value = "failed";
  filter.text.value = "";
  filter.job.scrollIntoView({ behavior: "smooth" });
  askForRefresh();
}

/** @returns {Promise<Run[]>} */
export function fetchRuns() {
  // A whole id is looked up by the agent, which finds it also beyond the newest runs.
  const id = filter.text.value.trim().match(/^evt_[0-9a-f]{28}$/)?.[0] ?? "";
  return get("runs", { job: filter.job.value, status: filter.status.value, id });
}

/** @param {Run} run */
async function toggleRow(run) {
  if (!unfolded.delete(keyOf(run))) {
    const { row, cut } = await get("row", { job: run.job, id: run.id });
    unfolded.set(keyOf(run), indented(row) + (cut ? "\n… The rest is not shown." : ""));
  }
  askForRefresh();
}

/** @param {Run} run @param {string} now @returns {Element[]} */
function linesOf(run, now) {
  const failed = run.status === "failed";
  const steerable = failed || (run.status === "queued" && run.tries > 0);
  const choice = { job: run.job, sink: run.sink, id: run.id };
  const row = failed ? unfolded.get(keyOf(run)) : undefined;
  const line = element(
    "tr",
    { "data-key": keyOf(run) },
    element("td", {}, element(`span.pill.${run.status}`, {}, run.status)),
    element("td", { title: run.time }, relative(run.time, now)),
    element("td", {}, `${run.job} → ${run.sink}`),
    element("td", {}, element("code", {}, run.id)),
    element("td.tries", {}, run.tries > 0 && String(run.tries)),
    element("td", {}, run.duration_ms !== null && (run.duration_ms ? duration(run.duration_ms / 1000) : "<1ms")),
    element(
      "td.error",
      {},
      run.error,
      run.next_try && element("div.quiet", { title: run.next_try }, `next try ${relative(run.next_try, now)}`)
    ),
    element(
      "td.steer",
      {},
      failed && button(row === undefined ? "Row" : "Hide", () => toggleRow(run)),
      steerable && button("Retry", () => steerRuns("retry", choice)),
      steerable && button("Discard", () => steerRuns("discard", choice), "button.danger")
    )
  );
  if (row === undefined) return [line];
  return [line, element("tr.row", { "data-key": `row ${keyOf(run)}` }, element("td", { colspan: "8" }, element("pre", {}, row)))];
}

/** @param {Run[]} runs @param {import("./api.js").Status} status */
export function showRuns(runs, { jobs, time }) {
  const options = jobs.map(({ name }) => element("option", { "data-key": name }, name));
  patch(filter.job, [element("option", { value: "" }, "All jobs"), ...options]);

  const text = filter.text.value.trim().toLowerCase();
  const shown = runs.filter((run) => `${keyOf(run)} ${run.error ?? ""}`.toLowerCase().includes(text));
  patch(byId("runs", HTMLElement), shown.flatMap((run) => linesOf(run, time)));
  const none = shown.length === 0 ? "No runs. " : "";
  const more = runs.length === mostRuns ? `Only ${mostRuns} runs are looked at; choose a job or a status for others.` : "";
  byId("runs-note", HTMLElement).textContent = none + more;
}

// @ts-check
// Pausing, resuming, retrying and discarding.

import { get, post } from "./api.js";
import { toast } from "./dom.js";
import { countOf } from "./format.js";
import { holdStill, refresh } from "./refresh.js";

/** @typedef {{job: string, sink?: string, id?: string, overtaken?: boolean}} Choice */

/**
 * Settles once the page shows the result.
 * @param {string} action
 * @param {Choice} choice
 * @returns {Promise<any>}
 */
function steer(action, choice) {
  holdStill();
  return post(action, choice).finally(refresh);
}

/** @param {string} job @param {boolean} paused */
export async function setPaused(job, paused) {
  await steer(paused ? "pause" : "resume", { job });
  toast(`${job} ${paused ? "paused" : "resumed"}`);
}

/** @param {Choice} choice */
export async function retryRuns(choice) {
  const { runs, note } = await steer("retry", choice);
  toast(`${countOf(runs, "run")} queued again${note ? `; ${note}` : ""}`);
}

/** @param {Choice} choice @param {string} what */
export async function sendOvertakenRun(choice, what) {
  if (!confirm(`Send ${what} all the same? It may undo a later event of that row.`)) return;
  await retryRuns({ ...choice, overtaken: true });
}

/** @param {Choice} choice @param {string} what */
export async function discardRuns(choice, what) {
  if (!confirm(`Discard ${what}? This cannot be undone.`)) return;
  toast(`${countOf((await steer("discard", choice)).runs, "run")} discarded`);
}

/** @param {string} job */
export async function discardFailedRuns(job) {
  // The count on the card may be seconds old.
  /** @type {import("./types.js").Overview} */
  const { jobs } = await get("jobs", { job });
  await discardRuns({ job }, `${countOf(jobs[0]?.failed ?? 0, "failed run")} of ${job}`);
}

/** @param {string} job @param {number} count */
export function discardOvertakenRuns(job, count) {
  return discardRuns({ job, overtaken: true }, `${countOf(count, "overtaken run")} of ${job}`);
}

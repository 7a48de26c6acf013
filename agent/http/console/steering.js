// @ts-check
// Pausing, resuming, retrying and discarding.

import { Refusal, get, post } from "./api.js";
import { messageOf, toast } from "./dom.js";
import { countOf } from "./format.js";
import { holdStill, refresh } from "./refresh.js";

/**
 * @typedef {{job: string, sink?: string, id?: string, overtaken?: boolean, selection?: object}} Choice
 * @typedef {"failed" | "overtaken" | "retrying"} Kind
 */

/**
 * Settles once the page shows the result.
 * @param {string} action
 * @param {Choice} choice
 * @returns {Promise<any>}
 */
async function steer(action, choice) {
  holdStill();
  try {
    return await post(action, choice).finally(refresh);
  } catch (failure) {
    throw failure instanceof Refusal ? failure : new Error(`${messageOf(failure)} It may have been done all the same.`);
  }
}

/** @param {string} job @param {boolean} paused @param {string} [sink] */
export async function setPaused(job, paused, sink) {
  await steer(paused ? "pause" : "resume", { job, sink });
  toast(`${sink ? `${job} → ${sink}` : job} ${paused ? "paused" : "resumed"}`);
}

/** @param {Choice} choice */
export async function retryRuns(choice) {
  const { runs, note } = await steer("retry", choice);
  // Runs that wait for a sink to come back have never left the queue.
  if (runs === 0 && !note) return toast(`${choice.job} tries again now`);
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

// Only the runs that the question has counted go, however many more fail while it is open.
/** @param {string} job @param {Kind} kind */
export async function discardAll(job, kind) {
  const { runs, selection } = await get("discardable", { job, runs: kind });
  if (runs > 0) return discardRuns({ job, selection }, `${countOf(runs, `${kind} run`)} of ${job}`);
  await refresh();
  toast(`${job} has no ${kind} run now`);
}

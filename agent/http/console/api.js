// @ts-check
// The agent's API. Addresses are relative, so that the console also works below a proxy's path.

/**
 * @typedef {{name: string, state: string, pending: number, failed: number, delivered: number,
 *            error: ?string}} Sink
 * @typedef {{name: string, cursor: ?string, future_rows: number, late_rows: number}} Table
 * @typedef {[time: number, events: number, lag: number]} Sample
 * @typedef {{name: string, state: string, stale?: boolean, rhythm?: string, last_poll: ?string,
 *            lag_seconds: number, events: number, pending: number, failed: number, timers: number,
 *            error: ?string, hint: ?string, oldest_transaction: ?{pid: ?number, since: string},
 *            tables: Table[], sinks: Sink[], rule_sinks?: string[], history: Sample[]}} Job
 * @typedef {{version: string, time: string, jobs: Job[]}} Status
 * @typedef {{id: string, job: string, sink: string, status: string, tries: number, error: ?string,
 *            duration_ms: ?number, next_try: ?string, time: string}} Run
 * @typedef {{name: string, source_table: string, script: string, version: number, enabled: boolean,
 *            trigger_cols: string[], on_events: string[], fault?: ?string}} Rule
 */

import { countOf } from "./format.js";
import { toast } from "./dom.js";

export class WrongToken extends Error {}

// It lasts as long as the tab, and unlike a cookie it is never sent on another site's behalf.
export const token = {
  get: () => sessionStorage.getItem("rowcall-token"),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem("rowcall-token", value),
  forget: () => sessionStorage.removeItem("rowcall-token"),
};

/** @param {string} path @param {RequestInit} options @returns {Promise<any>} */
async function call(path, options) {
  // A header takes bytes, one to a character.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get() ?? ""));
  const response = await fetch(`api/${path}`, { ...options, headers: { Authorization: `Bearer ${bytes}` } });
  if (response.status === 401) throw new WrongToken("That is not the agent's token.");
  if (response.ok) return response.json();
  const { error, hint } = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
  throw new Error(hint ? `${error}\nhint: ${hint}` : error);
}

/** @param {string} path @param {Record<string, string>} [query] @returns {Promise<any>} */
export function get(path, query = {}) {
  const patience = new AbortController();
  setTimeout(() => patience.abort(new Error("The agent does not answer.")), 40000);
  return call(`${path}?${new URLSearchParams(query)}`, { signal: patience.signal });
}

/** @param {string} path @param {object} body @returns {Promise<any>} */
export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body) });
}

export function askForRefresh() {
  document.dispatchEvent(new Event("outdated"));
}

/**
 * @param {"retry" | "discard"} action
 * @param {{job: string, sink?: string, id?: string}} choice
 */
export async function steerRuns(action, choice) {
  const what = choice.id ? `the run of ${choice.id}` : `all failed runs of ${choice.job}`;
  if (action === "discard" && !confirm(`Discard ${what}? This cannot be undone.`)) return;
  const { runs } = await post(action, choice);
  toast(`${countOf(runs, "run")} ${action === "retry" ? "queued again" : "discarded"}`);
  askForRefresh();
}

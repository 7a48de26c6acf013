// @ts-check
// What the agent's API gives, and what a view must offer. Only the type checker reads this file.

/**
 * @typedef {{name: string, state: string, pending: number, failed: number, overtaken: number,
 *            delivered: number, error: ?string,
 *            outlook: ?{runs_per_second: number, time_left_ms: number, bounds: string[]}}} Sink
 * @typedef {{name: string, cursor: ?string, future_rows: number, late_rows: number,
 *            null_cursor_rows: number, copying: ?{rows: number, of_about: number},
 *            last_sweep: ?{ended: string, took_ms: number}}} Table
 * @typedef {[time: number, events: number, lag: number]} Sample
 * @typedef {{cause: string, cure: string}} Problem
 * @typedef {{name: string, state: string, healthy: boolean, problems: Problem[], rhythm?: string,
 *            owner: ?string, last_poll: ?string, lag_seconds: number, events: number, pending: number,
 *            failed: number, timers: number, error: ?string, hint: ?string,
 *            oldest_transaction: ?{pid: ?number, since: string},
 *            tables: Table[], sinks: Sink[], unmatched_patterns: string[], rule_sinks?: string[],
 *            disabled?: boolean, retrying?: boolean, history: Sample[]}} Job
 * @typedef {{name: string, version: string, since: string, once: boolean, jobs: number}} Agent
 * @typedef {{version: string, time: string, read_only: boolean, names: string[], unwell: number,
 *            matched: number, history_since: ?string, jobs: Job[], agents: Agent[],
 *            removed_sinks: [job: string, sink: string][]}} Overview
 * @typedef {{time: string, outcome: string, detail: ?string}} Attempt
 * @typedef {{id: string, job: string, sink: string, table: ?string, key_text: ?string, status: string,
 *            tries: number, attempts: Attempt[], error: ?string, duration_ms: ?number, next_try: ?string,
 *            found: string, time: string, overtaken: boolean, event: ?string}} Run
 * @typedef {{table: ?string, reason: string, hint: ?string, notes: string[], tables?: string[],
 *            condition: ?string, values_text: ?string}} Why
 * @typedef {{message: string, hint: ?string}} Warning
 * @typedef {{name: string, source_table: string, script: string, enabled: boolean, trigger_cols: string[],
 *            on_events: string[]}} RuleContent
 * @typedef {RuleContent & {version: number, revision: string, fault: ?string, warnings: Warning[]}} Rule
 * @typedef {Record<string, string>} Query
 */

/**
 * @typedef {object} View
 * @property {HTMLElement} section
 * @property {(query: Query) => void} enter Called when the address has changed, and after signing in.
 * @property {(query: Query) => Query} jobsWanted What it needs of `api/jobs`.
 * @property {(query: Query) => Promise<(overview: Overview) => void>} load Gives the function that draws it.
 */

export {};

// @ts-check
// The card of one job.

import { addressOf } from "./address.js";
import { button } from "./buttons.js";
import { element, link, withCode } from "./dom.js";
import { count, countOf, duration, relative } from "./format.js";
import { plots } from "./plots.js";
import { discardAll, retryRuns, setPaused } from "./steering.js";

/** @typedef {import("./types.js").Job} Job */

// A pattern may match thousands.
const mostTablesShown = 4;

/** @param {Job} job @returns {Element} */
function numbers(job) {
  /** @param {string} label @param {number} value @param {string} [status] That of the runs which it counts. */
  const figure = (label, value, status) => {
    const runs = status && value > 0 && addressOf("runs", { job: job.name, status });
    const shown = runs ? link(runs, `a.${status}`, count(value)) : count(value);
    return element("div", {}, element("dt", {}, label), element("dd", {}, shown));
  };
  return element(
    "dl",
    {},
    figure("events", job.events),
    figure("pending", job.pending, "queued"),
    figure("timers", job.timers, "queued"),
    figure("failed", job.failed, "failed")
  );
}

/** @param {Job} job @returns {import("./dom.js").Child[]} */
function controls({ name, state, disabled, failed, retrying, sinks, rule_sinks = [] }) {
  const paused = state === "paused";
  // Nothing would send the runs of a job or a sink that is no longer configured.
  const live = state === "removed" ? [] : sinks.filter((sink) => sink.state !== "removed");
  const waits = live.length > 0 && !paused && (retrying || live.some((sink) => sink.state === "unreachable"));
  const canRetry = waits || live.some((sink) => sink.failed > 0);
  /** @param {import("./steering.js").Kind} kind */
  const discard = (kind) => button(`Discard ${kind}`, () => discardAll(name, kind), { name: "button.danger" });
  const toggle = { name: paused ? "button.primary" : "button", key: "pause" };
  return [
    ...rule_sinks.map((sink) =>
      link(addressOf("rules", { job: name, sink }), "a.button", rule_sinks.length > 1 ? `Rules of ${sink}` : "Rules")
    ),
    canRetry && button(waits ? "Retry all" : "Retry failed", () => retryRuns({ job: name }), { key: "retry" }),
    failed > 0 && discard("failed"),
    sinks.some((sink) => sink.overtaken > 0) && discard("overtaken"),
    retrying && discard("retrying"),
    state !== "removed" && !disabled && button(paused ? "Resume" : "Pause", () => setPaused(name, !paused), toggle),
  ];
}

/**
 * Where its rows come from and go to.
 * @param {Job} job
 * @param {string} now
 * @returns {Element}
 */
function route(job, now) {
  const tables = job.tables
    .slice(0, mostTablesShown)
    .map(({ name, cursor, copying }) => {
      if (copying) return element("code", {}, `${name}, copying: ${countOf(copying.rows, "row")} so far`);
      return element("code", {}, cursor === null ? name : `${name} @ ${cursor}`);
    });
  const more = job.tables.length - tables.length;
  const sinks = job.sinks.map((sink) => {
    const title = `${count(sink.delivered)} delivered, ${count(sink.pending)} pending, ${count(sink.failed)} failed`;
    return element(`span.sink.${sink.state}`, { title }, sink.name, sink.state !== "ok" && ` (${sink.state})`);
  });
  const polled = job.last_poll && job.tables.length > 0 && `, last good poll ${relative(job.last_poll, now)}`;
  const rhythm = element("span", { title: job.last_poll ?? "" }, job.rhythm, job.owner && ` on ${job.owner}`, polled);
  return element("p.route", {}, ...tables, more > 0 && `and ${countOf(more, "more table")}`, rhythm, "→", ...sinks);
}

/**
 * A sink that has a backlog or is paused. A job's only sink is paused with the job.
 * @param {Job} job
 * @param {import("./types.js").Sink} sink
 * @param {boolean} readOnly
 * @returns {import("./dom.js").Child}
 */
function sinkLine(job, { name, state, pending, outlook }, readOnly) {
  const paused = state === "paused";
  const isInTrouble = ["unreachable", "blocked"].includes(state);
  if (job.state === "removed" || !(paused || outlook || (isInTrouble && job.sinks.length > 1))) return null;
  let text = `${name}: ${countOf(pending, "run")} pending`;
  if (outlook) text += `, ${count(outlook.runs_per_second)}/s, about ${duration(outlook.time_left_ms / 1000)} left`;
  if (outlook?.bounds.length) text += `, held to that by \`${outlook.bounds.join("` and `")}\``;
  const toggle = () => setPaused(job.name, !paused, name);
  return element(
    "p.backlog",
    { "data-key": name },
    element("span", {}, ...withCode(text)),
    !readOnly && (paused || job.sinks.length > 1) && button(`${paused ? "Resume" : "Pause"} ${name}`, toggle, { key: "pause" })
  );
}

/**
 * What is no problem, but could explain a row which has not arrived.
 * @param {Job} job
 * @param {string} now
 * @returns {string}
 */
function remarksOn(job, now) {
  const remarks = job.state === "removed" ? ["It is no longer in the configuration, and its runs are frozen."] : [];
  if (job.disabled) remarks.push("It has enabled = false.");
  if (job.state === "waiting" && job.healthy && job.error) remarks.push(`Polling waits: ${job.error}.`);
  for (const pattern of job.unmatched_patterns) remarks.push(`No table matches ${pattern}.`);
  for (const { name, future_rows, late_rows, null_cursor_rows } of job.tables) {
    if (future_rows) remarks.push(`${countOf(future_rows, "row")} of ${name} dated in the future, and held until then.`);
    if (null_cursor_rows) remarks.push(`${countOf(null_cursor_rows, "row")} of ${name} with a NULL cursor.`);
    if (late_rows) remarks.push(`${countOf(late_rows, "late row")} of ${name} caught.`);
  }
  for (const { name, last_sweep } of job.tables.slice(0, mostTablesShown)) {
    if (!last_sweep) continue;
    const took = duration(Math.max(last_sweep.took_ms, 1) / 1000);
    remarks.push(`The last whole sweep of ${name} ended ${relative(last_sweep.ended, now)}, and took ${took}.`);
  }
  const oldest = job.oldest_transaction;
  // Short transactions are always open somewhere.
  if (oldest && job.last_poll && Date.parse(job.last_poll) - Date.parse(oldest.since) >= 10000) {
    const who = oldest.pid === null ? "a prepared one" : `pid ${oldest.pid}`;
    remarks.push(`Oldest open transaction: ${who}, first seen ${relative(oldest.since, now)}.`);
  }
  return remarks.join(" ");
}

/** @param {import("./types.js").Problem} problem @returns {Element} */
function problemNote({ cause, cure }) {
  return element("div", {}, element("p.problem", {}, ...withCode(cause)), element("p.cure", {}, ...withCode(cure)));
}

/** @param {Job} job @param {import("./types.js").Overview} overview @returns {Element} */
export function jobCard(job, { time, read_only }) {
  const remarks = remarksOn(job, time);
  return element(
    job.healthy ? "article.panel" : "article.panel.attention",
    { "data-key": job.name, "aria-label": job.name, tabindex: "-1" },
    element(
      "h3",
      {},
      link(addressOf("runs", { job: job.name }), "a", job.name),
      !job.healthy && element("span.pill.unwell", {}, "unwell"),
      // The state tells only of the polls, so its "ok" would contradict "unwell".
      (job.healthy || job.state !== "ok") && element(`span.pill.${job.state}`, {}, job.state)
    ),
    element("div.actions", {}, ...(read_only ? [] : controls(job))),
    element(
      "div.story",
      {},
      route(job, time),
      ...job.problems.map(problemNote),
      ...job.sinks.map((sink) => sinkLine(job, sink, read_only)),
      remarks && element("p.quiet", {}, remarks)
    ),
    element("div.figures", {}, numbers(job), ...plots(job))
  );
}

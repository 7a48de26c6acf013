// @ts-check
// A card for each job.

import { askForRefresh, post, steerRuns } from "./api.js";
import { button, byId, element, patch } from "./dom.js";
import { count, countOf, duration, relative } from "./format.js";
import { openRules } from "./rules.js";
import { showFailedRuns } from "./runs.js";

/** @typedef {import("./api.js").Job} Job */

/** @param {Job} job @returns {boolean} */
export function needsAttention(job) {
  const sinksAreWell = job.failed === 0 && job.sinks.every((sink) => sink.state === "ok");
  return Boolean(job.stale) || !["ok", "new", "paused"].includes(job.state) || !sinksAreWell;
}

/**
 * @param {string} label
 * @param {number[]} values
 * @param {number} current
 * @param {(value: number) => string} text
 * @returns {Element}
 */
function plot(label, values, current, text) {
  const [width, height] = [120, 30];
  const peak = Math.max(current, ...values);
  const points = values.length > 1 ? values : [current, current];
  const line = points
    .map((value, index) => `${(index * width) / (points.length - 1)} ${height - (height * value) / Math.max(peak, 1)}`)
    .join(" L");
  return element(
    `figure.${label}`,
    {},
    element("figcaption", {}, `${label} `, element("b", {}, text(current)), element("small", {}, `peak ${text(peak)}`)),
    element(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": `Recent ${label}` },
      element("path.area", { d: `M0 ${height} L${line} V${height} Z` }),
      element("path.line", { d: `M${line}` })
    )
  );
}

/** @param {Job} job @returns {Element[]} */
function plots({ history, lag_seconds }) {
  const rates = history.slice(1).map(([time, events], index) => {
    const [timeBefore, eventsBefore] = history[index];
    return (Math.max(0, events - eventsBefore) * 1000) / Math.max(1, time - timeBefore);
  });
  const lags = history.map(([, , lag]) => lag);
  // Rows come in bursts, a poll at a time, so the figure is the mean of the last minute.
  const recent = rates.filter((_, index) => history[history.length - 1][0] - history[index + 1][0] < 60000);
  const mean = recent.reduce((sum, rate) => sum + rate / recent.length, 0);
  return [
    plot("rate", rates, mean, (rate) => `${count(rate)}/s`),
    plot("lag", lags, lag_seconds, duration),
  ];
}

/** @param {string} label @param {Node | string} value @returns {Element} */
function figure(label, value) {
  return element("div", {}, element("dt", {}, label), element("dd", {}, value));
}

/** @param {Job} job @returns {Element} */
function numbers(job) {
  const failed = job.failed ? button(count(job.failed), () => showFailedRuns(job.name), "button.link") : "0";
  return element(
    "dl",
    {},
    figure("events", count(job.events)),
    figure("pending", count(job.pending)),
    figure("timers", count(job.timers)),
    figure("failed", failed)
  );
}

/** @param {Job} job @returns {Element} */
function actions(job) {
  const toggle = async (/** @type {string} */ action) => {
    await post(action, { job: job.name });
    askForRefresh();
  };
  const editors = (job.rule_sinks ?? []).map((sink, _, all) =>
    button(all.length > 1 ? `Rules of ${sink}` : "Rules", () => openRules(job.name, sink))
  );
  return element(
    "div.actions",
    { "data-key": `actions ${job.rule_sinks}` },
    ...editors,
    job.failed > 0 && button("Retry failed", () => steerRuns("retry", { job: job.name })),
    job.failed > 0 && button("Discard failed", () => steerRuns("discard", { job: job.name }), "button.danger"),
    job.state === "paused" && button("Resume", () => toggle("resume"), "button.primary"),
    !["paused", "removed"].includes(job.state) && button("Pause", () => toggle("pause"))
  );
}

/**
 * Where its rows come from and go to.
 * @param {Job} job
 * @param {string} now
 * @returns {Element}
 */
function route(job, now) {
  const tables = job.tables.map(({ name, cursor }) => element("code", {}, cursor === null ? name : `${name} @ ${cursor}`));
  const sinks = job.sinks.map((sink) => {
    const title = `${count(sink.delivered)} delivered, ${count(sink.pending)} pending, ${count(sink.failed)} failed`;
    return element(`span.sink.${sink.state}`, { title }, sink.name, sink.state !== "ok" && ` (${sink.state})`);
  });
  const polled = job.last_poll && job.tables.length > 0 && `, last good poll ${relative(job.last_poll, now)}`;
  const rhythm = element("span", { title: job.last_poll ?? "" }, job.rhythm, polled);
  return element("p.route", {}, ...tables, rhythm, "→", ...sinks);
}

/**
 * All that could explain a row which has not arrived.
 * @param {Job} job
 * @param {string} now
 * @returns {Element[]}
 */
function notes(job, now) {
  const problems = job.sinks.filter((sink) => sink.error).map((sink) => `${sink.name}: ${sink.error}`);
  if (job.error && !job.sinks.some((sink) => sink.error === job.error)) {
    problems.unshift(job.hint ? `${job.error}\nhint: ${job.hint}` : job.error);
  }
  const remarks = job.state === "removed" ? ["It is no longer in the configuration, and its runs are frozen."] : [];
  for (const { name, future_rows, late_rows } of job.tables) {
    if (future_rows) remarks.push(`${countOf(future_rows, "row")} of ${name} dated in the future, and held until then.`);
    if (late_rows) remarks.push(`${countOf(late_rows, "late row")} of ${name} caught.`);
  }
  const oldest = job.oldest_transaction;
  // Short transactions are always open somewhere.
  if (oldest && job.last_poll && Date.parse(job.last_poll) - Date.parse(oldest.since) >= 10000) {
    const who = oldest.pid === null ? "a prepared one" : `pid ${oldest.pid}`;
    remarks.push(`Oldest open transaction: ${who}, first seen ${relative(oldest.since, now)}.`);
  }
  return [
    ...problems.map((text) => element("p.problem", {}, text)),
    ...(remarks.length > 0 ? [element("p.quiet", {}, remarks.join(" "))] : []),
  ];
}

/** @param {import("./api.js").Status} status */
export function showJobs({ jobs, time }) {
  const cards = jobs.map((job) =>
    element(
      needsAttention(job) ? "article.panel.attention" : "article.panel",
      { "data-key": job.name },
      element(
        "h3",
        {},
        job.name,
        element(`span.pill.${job.state}`, {}, job.state),
        job.stale && element("span.pill.stale", {}, "stale")
      ),
      actions(job),
      element("div.story", {}, route(job, time), ...notes(job, time)),
      element("div.figures", {}, numbers(job), ...plots(job))
    )
  );
  patch(byId("jobs", HTMLElement), cards.length > 0 ? cards : [element("p.quiet", {}, "There are no jobs.")]);
}

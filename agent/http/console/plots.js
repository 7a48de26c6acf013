// @ts-check
// A job's last minutes of rate and lag.

import { element } from "./dom.js";
import { count, duration } from "./format.js";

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

/** @param {import("./types.js").Job} job @returns {Element[]} */
export function plots({ history, lag_seconds }) {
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

// @ts-check
// Values as people read them.

/** @param {number} number @returns {string} */
export function count(number) {
  if (number >= 100000) return number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
  return number.toLocaleString("en", { maximumFractionDigits: number < 10 ? 1 : 0 });
}

/** @param {number} number @param {string} noun @param {string} [plural] @returns {string} */
export function countOf(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

/** @param {number} seconds @returns {string} */
export function duration(seconds) {
  const { floor } = Math;
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 60) return `${floor(seconds)}s`;
  if (seconds < 3600) return `${floor(seconds / 60)}m ${floor(seconds % 60)}s`;
  if (seconds < 86400) return `${floor(seconds / 3600)}h ${floor((seconds % 3600) / 60)}m`;
  return `${floor(seconds / 86400)}d ${floor((seconds % 86400) / 3600)}h`;
}

/**
 * @param {string} time
 * @param {string} now By the agent's clock, which the browser's may differ from.
 * @returns {string}
 */
export function relative(time, now) {
  const seconds = (Date.parse(time) - Date.parse(now)) / 1000;
  if (Math.abs(seconds) < 1) return "just now";
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`;
}

/** @param {string} time @returns {string} The date and time in the browser's zone. */
export function localTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60000).toISOString().slice(0, 19).replace("T", " ");
}

/**
 * Indents compact JSON without parsing it, which would round its numbers.
 * @param {string} json
 * @returns {string}
 */
export function indented(json) {
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.max(0, Math.min(depth, 20)));
  return json.replace(/"(?:[^"\\]|\\.)*"?|\{\}|\[\]|[{}[\],:]/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (["{", "[", ","].includes(token)) return token + newLine();
    if (["}", "]"].includes(token)) return newLine() + token;
    return token === ":" ? ": " : token;
  });
}

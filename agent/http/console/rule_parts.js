// @ts-check
// What stands around the form of a rule: its entry in the list, its warnings, and word of a conflict.

import { withHint } from "./api.js";
import { button } from "./buttons.js";
import { element } from "./dom.js";
import { fieldsOf } from "./rule_form.js";

/** @typedef {import("./types.js").Rule} Rule */

/** @param {import("./types.js").Warning} warning @returns {string} */
export function warningText({ message, hint }) {
  return withHint(`Warning: ${message}`, hint);
}

/**
 * @param {?Rule} rule Null for the entry that begins a new one.
 * @param {{address: string, isChosen: boolean, isEdited: boolean}} standing
 * @returns {Element}
 */
export function listEntry(rule, { address, isChosen, isEdited }) {
  return element(
    rule ? "a" : "a.button",
    { href: address, "data-key": address, "aria-current": String(isChosen) },
    element("span", {}, rule ? rule.name : "New rule"),
    isEdited && element("span.pill.edited", {}, "edited"),
    rule && !rule.enabled && element("span.pill", {}, "off"),
    rule?.enabled && rule.fault && element("span.pill.failed", {}, "broken"),
    rule && rule.warnings.length > 0 && element("span.pill.waiting", {}, "warning")
  );
}

/** @param {Rule} rule @returns {import("./dom.js").Child[]} */
export function notesOn({ fault, warnings }) {
  return [fault && element("p.problem", {}, fault), ...warnings.map((each) => element("p.warning", {}, warningText(each)))];
}

/** @param {Rule} rule @returns {string} */
function textOf(rule) {
  const { table, columns, events, enabled, script } = fieldsOf(rule);
  const settings = [table, `columns: ${columns || "any"}`, `events: ${events.join(", ")}`, enabled ? "enabled" : "off"];
  return `-- ${settings.join("; ")}\n${script}`;
}

/** @param {Rule | undefined} current @param {() => void} keepMine @returns {Element} */
export function conflictNote(current, keepMine) {
  return element(
    "div.conflict",
    { role: "alert" },
    element("p", {}, current ? "Someone has changed this rule. It now reads:" : "Someone has deleted this rule."),
    current && element("pre", {}, textOf(current)),
    button("Go on with my version", keepMine)
  );
}

// @ts-check
// The fields of a rule, as they are typed and as the agent takes them.

import { byId } from "./dom.js";

/**
 * @typedef {{name: string, table: string, columns: string, events: string[], enabled: boolean,
 *            script: string}} Fields
 */

const name = byId("rule-name", HTMLInputElement);
const table = byId("rule-table", HTMLInputElement);
const columns = byId("rule-columns", HTMLInputElement);
const events = [...byId("rule-events", HTMLElement).querySelectorAll("input")];
const enabled = byId("rule-enabled", HTMLInputElement);
const script = byId("rule-script", HTMLTextAreaElement);

// A comma inside a quoted name separates nothing.
/** @param {string} text @returns {string[]} */
function splitColumns(text) {
  return (text.match(/\s*(?:"[^"]*")+[^,]*|[^,]+/g) ?? []).map((column) => column.trim()).filter(Boolean);
}

// Quotes a bare name that splitColumns would not give back.
/** @param {string} column @returns {string} */
function columnText(column) {
  return column.startsWith('"') || !/,|^\s|\s$/.test(column) ? column : `"${column.replace(/"/g, '""')}"`;
}

/** @param {string} source_table @returns {import("./types.js").RuleContent} */
export function blankRule(source_table) {
  return { name: "", source_table, script: "", enabled: true, trigger_cols: [], on_events: [] };
}

/** @param {import("./types.js").RuleContent} rule @returns {Fields} */
export function fieldsOf(rule) {
  return {
    name: rule.name,
    table: rule.source_table,
    columns: rule.trigger_cols.map(columnText).join(", "),
    events: events.map((box) => box.value).filter((event) => !rule.on_events.length || rule.on_events.includes(event)),
    enabled: rule.enabled,
    // A text area gives its line ends in this form.
    script: rule.script.replace(/\r\n?/g, "\n"),
  };
}

/** @param {Fields} fields @returns {import("./types.js").RuleContent} */
export function ruleOf(fields) {
  if (fields.events.length === 0) throw new Error("Choose at least one event.");
  return {
    name: fields.name.trim(),
    source_table: fields.table.trim(),
    script: fields.script,
    enabled: fields.enabled,
    trigger_cols: splitColumns(fields.columns),
    on_events: fields.events.length === events.length ? [] : fields.events,
  };
}

/** @param {Fields} one @param {Fields} other @returns {boolean} */
export function sameFields(one, other) {
  return JSON.stringify(one) === JSON.stringify(other);
}

/** @returns {Fields} */
export function readForm() {
  return {
    name: name.value,
    table: table.value,
    columns: columns.value,
    events: events.filter((box) => box.checked).map((box) => box.value),
    enabled: enabled.checked,
    script: script.value,
  };
}

/** @param {Fields} fields @param {boolean} isNew */
export function fillForm(fields, isNew) {
  // A field that is right already keeps its caret.
  /** @param {{value: string}} field @param {string} value */
  const set = (field, value) => field.value === value || (field.value = value);
  set(name, fields.name);
  set(table, fields.table);
  set(columns, fields.columns);
  set(script, fields.script);
  for (const box of events) box.checked = fields.events.includes(box.value);
  enabled.checked = fields.enabled;
  // A rule's memory of each entity goes by its name.
  name.readOnly = !isNew;
}

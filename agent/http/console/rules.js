// @ts-check
// The editor of a sink's rules_table.

import { get, post } from "./api.js";
import { button, byId, element, messageOf, patch } from "./dom.js";
import { indented } from "./format.js";

/** @typedef {import("./api.js").Rule} Rule */

const dialog = byId("rules", HTMLDialogElement);
const form = byId("rule", HTMLFormElement);
const name = byId("rule-name", HTMLInputElement);
const table = byId("rule-table", HTMLInputElement);
const columns = byId("rule-columns", HTMLInputElement);
const events = [...byId("rule-events", HTMLElement).querySelectorAll("input")];
const enabled = byId("rule-enabled", HTMLInputElement);
const script = byId("rule-script", HTMLTextAreaElement);
const sampleRow = byId("sample-row", HTMLTextAreaElement);
const samplePrev = byId("sample-prev", HTMLTextAreaElement);
const sampleEvent = byId("sample-event", HTMLSelectElement);
const remove = byId("rule-delete", HTMLButtonElement);
const result = byId("rule-result", HTMLElement);

let place = { job: "", sink: "" };
/** @type {string[]} The job's. */
let tables = [];
/** @type {Rule[]} */
let rules = [];
/** Of the rule in the form; 0 for a new one. */
let version = 0;
/** The form as it was loaded, to tell whether it has been edited. */
let pristine = "";
/** The job and table that the sample was fetched for. */
let sampled = "";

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

/** @returns {Rule} */
function ruleInForm() {
  const chosen = events.filter((box) => box.checked).map((box) => box.value);
  return {
    name: version ? name.value : name.value.trim(),
    source_table: table.value.trim(),
    script: script.value,
    version,
    enabled: enabled.checked,
    trigger_cols: splitColumns(columns.value),
    on_events: chosen.length === events.length ? [] : chosen,
  };
}

/** @returns {boolean} */
function mayLeaveForm() {
  return !pristine || pristine === JSON.stringify(ruleInForm()) || confirm("Drop the changes to this rule?");
}

/** @param {string} text @param {"" | "problem"} [kind] */
function report(text, kind = "") {
  result.textContent = text;
  result.className = kind;
  if (text) result.scrollIntoView({ block: "nearest" });
}

/** @param {() => Promise<unknown>} action @returns {(event: Event) => void} */
function reporting(action) {
  return (event) => {
    event.preventDefault();
    report("");
    action().catch((failure) => report(messageOf(failure), "problem"));
  };
}

// The table's newest row is the first sample; what has been typed stays until the table changes.
async function fetchSample() {
  const wanted = `${place.job} ${table.value}`;
  if (wanted === sampled || !tables.includes(table.value)) return;
  sampled = wanted;
  sampleRow.value = samplePrev.value = sampleRow.placeholder = "";
  try {
    const { row } = await get("rules/sample", { job: place.job, table: table.value });
    if (wanted === sampled && !sampleRow.value) sampleRow.value = indented(row);
  } catch (failure) {
    sampleRow.placeholder = messageOf(failure);
  }
}

/** @param {string} [wanted] A rule's name; without one, a new rule is begun. */
function edit(wanted) {
  const rule = rules.find((each) => each.name === wanted);
  version = rule?.version ?? 0;
  name.value = rule?.name ?? "";
  // A rule's memory of each entity goes by its name.
  name.readOnly = Boolean(rule);
  remove.hidden = !rule;
  table.value = rule?.source_table ?? tables[0] ?? "";
  columns.value = rule?.trigger_cols.map(columnText).join(", ") ?? "";
  for (const box of events) box.checked = !rule?.on_events.length || rule.on_events.includes(box.value);
  enabled.checked = rule?.enabled ?? true;
  script.value = rule?.script ?? "";
  pristine = JSON.stringify(ruleInForm());
  report(rule?.fault ?? "", "problem");

  const entries = rules.map((each) => {
    const entry = button(each.name, () => mayLeaveForm() && edit(each.name));
    entry.setAttribute("aria-current", String(each === rule));
    if (!each.enabled) entry.append(element("span.pill", {}, "off"));
    else if (each.fault) entry.append(element("span.pill.failed", {}, "broken"));
    return entry;
  });
  patch(byId("rule-list", HTMLElement), entries);
  fetchSample();
}

/** @returns {Promise<string>} */
async function tryRule() {
  const sample = { row: sampleRow.value, prev: samplePrev.value, event: sampleEvent.value };
  const { operations } = await post("rules/try", { ...place, ...ruleInForm(), ...sample });
  return operations === "[]" ? "On the sample it does nothing." : `On the sample it gives:\n${indented(operations)}`;
}

async function save() {
  if (!events.some((box) => box.checked)) throw new Error("Choose at least one event.");
  const rule = ruleInForm();
  // A rule that fails on its rows can still be switched off.
  const trial = rule.enabled ? await tryRule() : "";
  await post("rules/save", { ...place, ...rule });
  rules = await get("rules", place);
  edit(rule.name);
  report(`Saved. ${trial}`);
}

async function deleteRule() {
  if (!confirm(`Delete the rule ${name.value}?`)) return;
  await post("rules/delete", { ...place, name: name.value });
  rules = await get("rules", place);
  edit(rules[0]?.name);
  report("Deleted.");
}

/** @param {string} job @param {string} sink */
export async function openRules(job, sink) {
  const problem = byId("rules-problem", HTMLElement);
  place = { job, sink };
  pristine = problem.textContent = "";
  byId("rules-title", HTMLElement).textContent = `Rules of ${job} → ${sink}`;
  try {
    /** @type {[import("./api.js").Status, Rule[]]} */
    const [{ jobs }, saved] = await Promise.all([get("status"), get("rules", place)]);
    rules = saved;
    tables = jobs.find((each) => each.name === job)?.tables.map((each) => each.name) ?? [];
    patch(byId("rule-tables", HTMLElement), tables.map((each) => element("option", {}, each)));
    edit(rules[0]?.name);
  } catch (failure) {
    problem.textContent = messageOf(failure);
  }
  byId("rules-body", HTMLElement).hidden = Boolean(problem.textContent);
  if (!dialog.open) dialog.showModal();
}

form.addEventListener("submit", reporting(save));
remove.addEventListener("click", reporting(deleteRule));
table.addEventListener("change", fetchSample);
byId("rule-try", HTMLElement).addEventListener("click", reporting(async () => report(await tryRule())));
byId("rule-new", HTMLElement).addEventListener("click", () => mayLeaveForm() && edit());
byId("rules-close", HTMLElement).addEventListener("click", () => mayLeaveForm() && dialog.close());
dialog.addEventListener("cancel", (event) => mayLeaveForm() || event.preventDefault());

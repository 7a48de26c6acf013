// @ts-check
// The sample on which a rule is tried: the table's newest row, unless the user has typed another.

import { get, post } from "./api.js";
import { byId, messageOf } from "./dom.js";
import { indented } from "./format.js";
import { recall, remember } from "./storage.js";

const row = byId("sample-row", HTMLTextAreaElement);
const prev = byId("sample-prev", HTMLTextAreaElement);
const event = byId("sample-event", HTMLSelectElement);

let source = { job: "", table: "" };

export class NoSample extends Error {}

/** @param {HTMLTextAreaElement} field @returns {string} */
function storageName(field) {
  return JSON.stringify([field.id, source.job, source.table]);
}

/** @returns {Promise<{row: string, problem?: string}>} */
async function fetchRow() {
  const wanted = source;
  row.placeholder = "Fetching the newest row…";
  const newest = await get("rules/sample", wanted).catch((failure) => ({ row: "", problem: messageOf(failure) }));
  if (wanted !== source) return newest;
  row.placeholder = newest.problem ?? "";
  if (recall(storageName(row)) === null) row.value = indented(newest.row);
  return newest;
}

/** @param {string} job @param {string} table @param {boolean} afresh Even if the table is the same. */
export function showSample(job, table, afresh) {
  if (!afresh && job === source.job && table === source.table) return;
  source = { job, table };
  for (const field of [row, prev]) field.value = recall(storageName(field)) ?? "";
  if (!row.value) fetchRow();
}

/** @returns {Promise<unknown>} */
export function takeNewestRow() {
  remember(storageName(row), null);
  row.value = "";
  return fetchRow();
}

/**
 * @param {import("./drafts.js").Place} place
 * @param {import("./types.js").RuleContent} rule
 * @returns {Promise<{text: string, warnings: import("./types.js").Warning[]}>}
 */
export async function tryRule(place, rule) {
  // The form may show another rule by the time that an answer comes.
  const sample = { row: row.value, prev: prev.value, event: event.value };
  // The table may have got its first row since.
  const newest = sample.row ? { row: sample.row } : await fetchRow();
  if (!newest.row) throw new NoSample(newest.problem);
  sample.row = newest.row;
  const { operations, passed_over, warnings = [] } = await post("rules/try", { ...place, ...rule, ...sample });
  const subject = passed_over ? `The rule would pass over the sample, since ${passed_over}. Its script` : "On the sample it";
  const result = operations === "[]" ? "does nothing." : `gives:\n${indented(operations)}`;
  return { text: `${subject} ${result}`, warnings };
}

for (const field of [row, prev]) {
  field.addEventListener("input", () => remember(storageName(field), field.value || null));
}

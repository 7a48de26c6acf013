// @ts-check
// Edits of rules that are not saved yet. They outlast a reload, another view and a change of token.

import { token } from "./api.js";
import { recall, remember } from "./storage.js";

/**
 * `base` is the rule as it was when the edit began, or null for a new one.
 * @typedef {{base: ?import("./types.js").Rule, fields: import("./rule_form.js").Fields}} Draft
 * @typedef {{job: string, sink: string}} Place
 */

/** @returns {Record<string, Draft>} */
function allDrafts() {
  return JSON.parse(recall("drafts") ?? "{}");
}

/** @param {Place} place @param {?import("./types.js").Rule} rule @returns {string} */
function keyOf({ job, sink }, rule) {
  return JSON.stringify([job, sink, rule?.name ?? null, rule?.source_table ?? null]);
}

/** @param {Place} place @returns {Draft[]} */
export function draftsOf(place) {
  return Object.entries(allDrafts()).flatMap(([key, draft]) => (key === keyOf(place, draft.base) ? [draft] : []));
}

/** @param {Place} place @param {Draft} draft */
export function keepDraft(place, draft) {
  remember("drafts", JSON.stringify({ ...allDrafts(), [keyOf(place, draft.base)]: draft }));
}

/** @param {Place} place @param {?import("./types.js").Rule} base */
export function dropDraft(place, base) {
  const drafts = allDrafts();
  delete drafts[keyOf(place, base)];
  remember("drafts", JSON.stringify(drafts));
}

// Closing the tab would lose them.
window.addEventListener("beforeunload", (event) => {
  if (token.get() !== null && Object.keys(allDrafts()).length > 0) event.preventDefault();
});

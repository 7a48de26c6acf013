// @ts-check
// The view of a sink's rules_table. The form always shows a rule's draft if it has one, and else the rule as
// it was last loaded. Every keystroke goes into the draft, so drawing again loses nothing.

import { addressOf, currentAddress } from "./address.js";
import { WrongToken, get, post } from "./api.js";
import { actions, byId, element, messageOf, patch } from "./dom.js";
import { draftsOf, dropDraft, keepDraft } from "./drafts.js";
import { endOfStillness, holdStill, refresh } from "./refresh.js";
import { blankRule, fieldsOf, fillForm, readForm, ruleOf, sameFields } from "./rule_form.js";
import { conflictNote, listEntry, notesOn, warningText } from "./rule_parts.js";
import { showSample, takeNewestRow, tryRule } from "./rule_trial.js";

/**
 * @typedef {import("./types.js").Rule} Rule
 * @typedef {import("./drafts.js").Draft} Draft
 * @typedef {import("./drafts.js").Place & {tables: string[], rules: Rule[]}} Loaded
 */

const form = byId("rule", HTMLFormElement);
const body = byId("rules-body", HTMLElement);
const problem = byId("rules-problem", HTMLElement);
const busy = byId("rules-busy", HTMLElement);
const result = byId("rule-result", HTMLElement);
const saveButton = byId("rule-save", HTMLElement);
const dropButton = byId("rule-drop", HTMLElement);
const deleteButton = byId("rule-delete", HTMLElement);

/** @type {Loaded} */
let loaded = { job: "", sink: "", tables: [], rules: [] };
/** @type {?Rule} What the form's content began as; null for a new rule. */
let base = null;
let mustLoad = false;
let requests = 0;

/** @param {Loaded} from @returns {import("./drafts.js").Place} */
function placeOf({ job, sink }) {
  return { job, sink };
}

/** @param {?Rule} one @param {?Rule} other @returns {boolean} */
function isSameRule(one, other) {
  return one?.name === other?.name && one?.source_table === other?.source_table;
}

/** @param {Loaded} from @param {?Rule} rule @returns {Draft | undefined} */
function draftOf(from, rule) {
  return draftsOf(from).find((draft) => isSameRule(draft.base, rule));
}

/** @returns {Rule[]} The saved rules, and those that are gone but have a draft. */
function listedRules() {
  const gone = draftsOf(loaded).flatMap((draft) => draft.base ?? []);
  return [...loaded.rules, ...gone.filter((rule) => !loaded.rules.some((saved) => isSameRule(saved, rule)))];
}

/** @param {?Rule} rule @returns {string} */
function addressOfRule(rule) {
  if (!rule) return addressOf("rules", { ...placeOf(loaded), new: "1" });
  const hasNamesake = listedRules().some((other) => other.name === rule.name && !isSameRule(other, rule));
  return addressOf("rules", { ...placeOf(loaded), rule: rule.name, table: hasNamesake ? rule.source_table : "" });
}

/** @returns {?Rule} */
function ruleInAddress() {
  const { query } = currentAddress();
  if (query.new) return null;
  const named = listedRules().filter((rule) => !query.rule || rule.name === query.rule);
  return named.find((rule) => rule.source_table === query.table) ?? named[0] ?? null;
}

/** @param {string} text @param {"" | "problem" | "warning"} [kind] */
function report(text, kind = "") {
  result.textContent = text;
  result.className = kind;
  if (text) result.scrollIntoView({ block: "nearest" });
}

/** @param {?Rule} current The draft becomes an edit of this rule, or a new one. */
function keepMine(current) {
  dropDraft(loaded, base);
  keepDraft(loaded, { base: current, fields: readForm() });
  choose(current);
  report("");
  saveButton.focus();
}

function drawAroundForm() {
  const named = loaded.rules.filter((rule) => rule.name === base?.name);
  const current = named.find((rule) => isSameRule(rule, base)) ?? named[0];
  const hasConflict = base !== null && current?.revision !== base.revision;
  const hasDraft = draftOf(loaded, base) !== undefined;
  const hadFocus = [dropButton, deleteButton].find((each) => each === document.activeElement);
  dropButton.hidden = !hasDraft;
  deleteButton.hidden = !current;
  if (hadFocus?.hidden) byId("rule-name", HTMLElement).focus({ preventScroll: true });
  const entries = [...listedRules(), null].map((rule) =>
    listEntry(rule, {
      address: addressOfRule(rule),
      isChosen: isSameRule(rule, base),
      isEdited: Boolean(draftOf(loaded, rule)),
    })
  );
  patch(byId("rule-list", HTMLElement), entries);
  patch(byId("rule-notes", HTMLElement), current ? notesOn(current) : []);
  patch(byId("rule-conflict", HTMLElement), [hasConflict && conflictNote(current, () => keepMine(current ?? null))]);
}

/** @param {boolean} [withFreshSample] */
function draw(withFreshSample = false) {
  const rule = ruleInAddress();
  const draft = draftOf(loaded, rule);
  const fields = draft?.fields ?? fieldsOf(rule ?? blankRule(loaded.tables[0] ?? ""));
  base = draft ? draft.base : rule;
  fillForm(fields, base === null);
  // From here on the address names the rule, so that a list which changes cannot put another in the form.
  history.replaceState(null, "", addressOfRule(rule));
  showSample(loaded.job, fields.table.trim(), withFreshSample);
  drawAroundForm();
  body.hidden = false;
}

/** @param {?Rule} rule */
function choose(rule) {
  history.replaceState(null, "", addressOfRule(rule));
  draw();
}

/** @param {Loaded} from @returns {boolean} False once the user has gone elsewhere. */
function isShown(from) {
  const { view, query } = currentAddress();
  return from === loaded && view === "rules" && query.job === from.job && query.sink === from.sink;
}

/** @param {Loaded} from @returns {Promise<void>} */
async function fetchRules(from) {
  from.rules = await get("rules", placeOf(from));
}

/**
 * Shows a busy sign while `work` runs, and what it throws afterwards.
 * @param {string} doing
 * @param {() => Promise<void>} work
 * @param {(message: string) => void} [showProblem]
 */
async function whileBusy(doing, work, showProblem = (message) => report(message, "problem")) {
  const from = loaded;
  requests += 1;
  busy.textContent = doing;
  report("");
  try {
    await work();
  } catch (failure) {
    if (failure instanceof WrongToken) await refresh();
    else if (from === loaded) showProblem(messageOf(failure));
  } finally {
    if (--requests === 0) busy.textContent = "";
  }
}

function load() {
  const from = loaded;
  problem.textContent = "";
  const work = async () => {
    await fetchRules(from);
    if (isShown(from)) draw(true);
  };
  return whileBusy("Loading the rules…", work, (message) => (problem.textContent = message));
}

/**
 * After a refusal the rules are loaded again, so that the page can show what someone else has changed.
 * @param {Loaded} from
 * @param {"save" | "delete"} action
 * @param {object} rule
 * @returns {Promise<any>}
 */
async function write(from, action, rule) {
  holdStill();
  try {
    return await post(`rules/${action}`, { ...placeOf(from), ...rule }).finally(endOfStillness);
  } catch (failure) {
    await fetchRules(from).catch(() => {});
    if (isShown(from)) draw();
    throw failure;
  }
}

async function tryForm() {
  const { text, warnings } = await tryRule(placeOf(loaded), ruleOf(readForm()));
  report([...warnings, text].join("\n\n"), warnings.length > 0 ? "warning" : "");
}

async function save() {
  const [from, before, sent] = [loaded, base, readForm()];
  const seen = before && { name: before.name, version: before.version, revision: before.revision };
  const rule = { ...ruleOf(sent), ...seen };
  // A rule that fails on its rows can still be switched off.
  const trial = rule.enabled ? (await tryRule(placeOf(from), rule)).text : "";
  const { version, warnings = [] } = await write(from, "save", rule);
  await fetchRules(from);
  const saved = from.rules.find(({ name, source_table }) => name === rule.name && source_table === rule.source_table) ?? null;

  // What was typed in the meantime becomes a draft of the saved rule, unless someone has replaced that already.
  const typed = draftOf(from, before)?.fields ?? sent;
  const isStillMine = saved?.version === version && sameFields(fieldsOf(rule), fieldsOf(saved ?? rule));
  const hasMore = !sameFields(typed, sent);
  if (!hasMore || isStillMine) dropDraft(from, before);
  if (hasMore && isStillMine) keepDraft(from, { base: saved, fields: { ...typed, name: rule.name } });
  if (!isShown(from)) return;
  if (isSameRule(base, before) && (!hasMore || isStillMine)) choose(saved);
  else draw();
  const verdict = `Saved${hasMore ? ", without what you have typed since" : ""}.`;
  if (warnings.length === 0) report(`${verdict} ${trial}`);
  else report([verdict, ...warnings.map(warningText), trial].join("\n\n"), "warning");
}

async function deleteRule() {
  const [from, rule] = [loaded, base];
  if (!rule || !confirm(`Delete the rule ${rule.name}?`)) return;
  await write(from, "delete", { name: rule.name, revision: rule.revision });
  dropDraft(from, rule);
  await fetchRules(from);
  if (!isShown(from)) return;
  if (isSameRule(base, rule)) choose(from.rules[0] ?? null);
  else draw();
  report("Deleted.");
}

// The saved rule may have changed too, so it is loaded before the draft goes.
async function dropChanges() {
  const [from, rule] = [loaded, base];
  if (!confirm("Drop the changes to this rule?")) return;
  await fetchRules(from);
  dropDraft(from, rule);
  if (isShown(from)) draw();
}

function noteEdit() {
  const fields = readForm();
  const isCurrent = base === null || loaded.rules.some((rule) => rule.revision === base?.revision);
  const isUnchanged = sameFields(fields, fieldsOf(base ?? blankRule(loaded.tables[0] ?? "")));
  // While a save is under way, even the text from before it is an edit.
  if (isUnchanged && isCurrent && !saveButton.hasAttribute("aria-busy")) dropDraft(loaded, base);
  else keepDraft(loaded, { base, fields });
  drawAroundForm();
}

form.addEventListener("input", noteEdit);
byId("rule-table", HTMLElement).addEventListener("change", () => showSample(loaded.job, readForm().table.trim(), false));
actions.set(byId("rules-reload", HTMLElement), load);
actions.set(byId("sample-fetch", HTMLElement), takeNewestRow);
actions.set(byId("rule-try", HTMLElement), () => whileBusy("Trying…", tryForm));
actions.set(saveButton, () => form.reportValidity() && whileBusy("Saving…", save));
actions.set(dropButton, () => whileBusy("Loading the rules…", dropChanges));
actions.set(deleteButton, () => whileBusy("Deleting…", deleteRule));

/** @param {import("./types.js").Overview} overview */
function open({ jobs, read_only }) {
  byId("rules-reload", HTMLElement).hidden = read_only;
  if (read_only) {
    body.hidden = true;
    problem.textContent = "The read_token does not show rules.";
    return;
  }
  loaded.tables = jobs[0]?.tables.map((table) => table.name) ?? [];
  patch(byId("rule-tables", HTMLElement), loaded.tables.map((table) => element("option", {}, table)));
  if (mustLoad) load();
  mustLoad = false;
}

/** @type {import("./types.js").View} */
export const rulesView = {
  section: byId("rules-view", HTMLElement),
  enter({ job = "", sink = "" }) {
    byId("rules-title", HTMLElement).textContent = `Rules of ${job} → ${sink}`;
    report("");
    // A step from one rule to another needs no request. Whoever comes from elsewhere gets the current rules.
    const isWithinView = !body.hidden && byId("rule-list", HTMLElement).contains(document.activeElement);
    if (isWithinView && isShown(loaded)) return draw();
    if (!isShown(loaded)) loaded = { job, sink, tables: [], rules: [] };
    body.hidden = mustLoad = true;
  },
  jobsWanted: ({ job = "" }) => ({ job, limit: "1" }),
  load: async () => open,
};

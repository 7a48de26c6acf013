// @ts-check
// The view of a sink's rules_table. The form always shows a rule's draft if it has one, and else the rule as
// it was last loaded. Every keystroke goes into the draft, so drawing again loses nothing.

import { addressOf, currentAddress } from "./address.js";
import { WrongToken } from "./api.js";
import { actions, byId, element, messageOf, patch, toast } from "./dom.js";
import { dropDraft, keepDraft } from "./drafts.js";
import { refresh } from "./refresh.js";
import { RuleBook, isSameRule } from "./rule_book.js";
import { blankRule, fieldsOf, fillForm, readForm, ruleOf, sameFields } from "./rule_form.js";
import { conflictNote, listEntry, notesOn, warningText } from "./rule_parts.js";
import { NoSample, showSample, takeNewestRow, tryRule } from "./rule_trial.js";
import { numberLines } from "./script_lines.js";

/**
 * @typedef {import("./types.js").Rule} Rule
 * @typedef {{text: string, kind: "" | "problem" | "warning"}} Message
 */

const form = byId("rule", HTMLFormElement);
const list = byId("rule-list", HTMLElement);
const body = byId("rules-body", HTMLElement);
const problem = byId("rules-problem", HTMLElement);
const busy = byId("rules-busy", HTMLElement);
const result = byId("rule-result", HTMLElement);
const saveButton = byId("rule-save", HTMLElement);
const dropButton = byId("rule-drop", HTMLElement);
const deleteButton = byId("rule-delete", HTMLElement);

/** @type {Map<string, RuleBook>} A write that is under way ends in the book in which it began. */
const books = new Map();
let book = new RuleBook("", "");
/** @type {string[]} The job's. */
let tables = [];
/** @type {?Rule} What the form's content began as; null for a new rule. */
let base = null;
let mustLoad = false;
let requests = 0;
let moves = 0; // How often the user has gone to a rule.

/** @param {?Rule} rule @returns {string} */
function addressOfRule(rule) {
  if (!rule) return addressOf("rules", { ...book.place, new: "1" });
  const hasNamesake = book.listed().some((other) => other.name === rule.name && !isSameRule(other, rule));
  return addressOf("rules", { ...book.place, rule: rule.name, table: hasNamesake ? rule.source_table : "" });
}

/** @returns {?Rule} */
function ruleInAddress() {
  const { query } = currentAddress();
  if (query.new) return null;
  const named = book.listed().filter((rule) => !query.rule || rule.name === query.rule);
  return named.find((rule) => rule.source_table === query.table) ?? named[0] ?? null;
}

/** @param {RuleBook} from @returns {boolean} False once the user has gone elsewhere. */
function isShown(from) {
  const { view, query } = currentAddress();
  return from === book && view === "rules" && query.job === from.place.job && query.sink === from.place.sink;
}

/** @param {string} [text] @param {Message["kind"]} [kind] */
function report(text = "", kind = "") {
  result.textContent = text;
  result.className = kind;
  if (text) result.scrollIntoView({ block: "nearest" });
}

function keepMine() {
  if (base) book.rebase(base, readForm());
  draw();
  report();
  saveButton.focus();
}

function drawAroundForm() {
  const present = book.presentOf(base);
  const hadFocus = [dropButton, deleteButton].find((each) => each === document.activeElement);
  dropButton.hidden = !book.draftOf(present ?? base);
  deleteButton.hidden = !present;
  if (hadFocus?.hidden) byId("rule-name", HTMLElement).focus({ preventScroll: true });
  const entries = [...book.listed(), null].map((rule) =>
    listEntry(rule, {
      address: addressOfRule(rule),
      isChosen: isSameRule(rule, present ?? base),
      isEdited: Boolean(book.draftOf(rule)),
    })
  );
  patch(list, entries);
  patch(byId("rule-notes", HTMLElement), present ? notesOn(present) : []);
  patch(byId("rule-conflict", HTMLElement), [book.hasConflict(base) && conflictNote(present, keepMine)]);
}

/** @param {boolean} [withFreshSample] */
function draw(withFreshSample = false) {
  const rule = ruleInAddress();
  const draft = book.draftOf(rule);
  const fields = draft?.fields ?? fieldsOf(rule ?? blankRule(tables[0] ?? ""));
  base = draft ? draft.base : rule;
  body.hidden = false;
  fillForm(fields, base === null);
  numberLines(draft ? "" : rule?.fault ?? "");
  // From here on the address names the rule, so that a list which changes cannot put another in the form.
  history.replaceState(null, "", addressOfRule(rule));
  showSample(book.place.job, fields.table.trim(), withFreshSample);
  drawAroundForm();
}

/** @param {?Rule} rule */
function choose(rule) {
  history.replaceState(null, "", addressOfRule(rule));
  draw();
}

function revealChoice() {
  list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  byId("rule-name", HTMLElement).scrollIntoView({ block: "nearest" });
}

/**
 * @template T
 * @param {string} doing Shown while `work` runs.
 * @param {() => Promise<T>} work
 * @returns {Promise<T>}
 */
async function whileBusy(doing, work) {
  requests += 1;
  busy.textContent = `${doing}…`;
  try {
    return await work();
  } catch (failure) {
    if (failure instanceof WrongToken) await refresh();
    throw failure;
  } finally {
    if (--requests === 0) busy.textContent = "";
  }
}

async function load() {
  const from = book;
  problem.textContent = "";
  report();
  try {
    await whileBusy("Loading the rules", () => from.load());
    if (!isShown(from)) return;
    draw(true);
    revealChoice();
  } catch (failure) {
    if (isShown(from)) problem.textContent = messageOf(failure);
  }
}

/**
 * Does something to the rule in the form. What comes of it stands below that rule, or in a toast if the user has
 * gone to another meanwhile.
 * @param {string} doing
 * @param {(from: RuleBook, isOnForm: () => boolean) => Promise<Message | void>} work
 */
async function act(doing, work) {
  const [from, before, name] = [book, base, readForm().name.trim()];
  let move = moves;
  const isOnForm = () => {
    if (isShown(from) && isSameRule(base, before)) move = moves;
    return isShown(from) && move === moves;
  };
  const rule = name ? `"${name}"` : "the new rule";
  report();
  const outcome = whileBusy(`${doing} ${rule}`, () => work(from, isOnForm));
  const message = await outcome.catch((failure) => ({ text: messageOf(failure), kind: /** @type {const} */ ("problem") }));
  if (isShown(from) && !body.hidden) draw();
  if (!message) return;
  const text = `${name ? `Rule ${rule}` : "The new rule"}: ${message.text}`;
  if (!isOnForm()) return toast(text.split("\n")[0], message.kind && "problem");
  report(text, message.kind);
  if (message.kind === "problem") numberLines(text);
}

/** @param {string[]} texts @param {import("./types.js").Warning[]} warnings @returns {Message} */
function withWarnings([first, ...rest], warnings) {
  const notes = new Set(warnings.map(warningText));
  return { text: [first, ...notes, ...rest].filter(Boolean).join("\n\n"), kind: notes.size > 0 ? "warning" : "" };
}

/** @param {RuleBook} from @returns {Promise<Message>} */
async function tryForm(from) {
  const { text, warnings } = await tryRule(from.place, ruleOf(readForm()));
  return withWarnings(["Tried.", text], warnings);
}

/** @param {RuleBook} from @param {() => boolean} isOnForm @returns {Promise<Message>} */
async function save(from, isOnForm) {
  const [before, sent] = [base, readForm()];
  // A rule that fails on its rows can still be switched off, and a table need not have rows yet.
  let trial = { text: "", warnings: /** @type {import("./types.js").Warning[]} */ ([]) };
  try {
    if (sent.enabled) trial = await tryRule(from.place, ruleOf(sent));
  } catch (failure) {
    if (!(failure instanceof NoSample)) throw failure;
    trial.warnings.push({ message: `it was not tried: ${failure.message}`, hint: null });
  }
  const { saved, hasMore, warnings } = await from.save(before, sent);
  if (saved && isOnForm()) choose(saved);
  const verdict = `Saved${hasMore ? ", without what you have typed since" : ""}.`;
  return withWarnings([verdict, trial.text], [...warnings, ...trial.warnings]);
}

/** @param {RuleBook} from @param {() => boolean} isOnForm @returns {Promise<Message | void>} */
async function deleteRule(from, isOnForm) {
  if (!base || !confirm(`Delete the rule ${base.name}?`)) return;
  await from.delete(base);
  if (isOnForm()) choose(from.rules[0] ?? null);
  return { text: "Deleted.", kind: "" };
}

// The saved rule may have changed too, so it is loaded before the draft goes.
/** @param {RuleBook} from */
async function dropChanges(from) {
  const rule = base;
  if (!confirm("Drop the changes to this rule?")) return;
  await from.load();
  dropDraft(from.place, rule);
}

function noteEdit() {
  const fields = readForm();
  const isUnchanged = sameFields(fields, fieldsOf(base ?? blankRule(tables[0] ?? "")));
  const isSaved = base === null || book.rules.some((rule) => rule.revision === base?.revision);
  // While a save is under way, even the text from before it is an edit.
  if (isUnchanged && isSaved && !saveButton.hasAttribute("aria-busy")) dropDraft(book.place, base);
  else keepDraft(book.place, { base, fields });
  // An error helps to mend the text, but any other message is about what the text was.
  if (result.className !== "problem") report();
  drawAroundForm();
}

form.addEventListener("input", noteEdit);
byId("rule-table", HTMLElement).addEventListener("change", () => showSample(book.place.job, readForm().table.trim(), false));
actions.set(byId("rules-reload", HTMLElement), load);
actions.set(byId("sample-fetch", HTMLElement), takeNewestRow);
actions.set(byId("rule-try", HTMLElement), () => act("Trying", tryForm));
actions.set(saveButton, () => form.reportValidity() && act("Saving", save));
actions.set(dropButton, () => act("Loading", dropChanges));
actions.set(deleteButton, () => act("Deleting", deleteRule));

/** @param {import("./types.js").Overview} overview */
function open({ jobs, read_only }) {
  byId("rules-reload", HTMLElement).hidden = read_only;
  if (read_only) {
    body.hidden = true;
    problem.textContent = "The read_token does not show rules.";
    return;
  }
  tables = jobs[0]?.tables.map((table) => table.name) ?? [];
  patch(byId("rule-tables", HTMLElement), tables.map((table) => element("option", {}, table)));
  if (mustLoad) load();
  mustLoad = false;
}

/** @type {import("./types.js").View} */
export const rulesView = {
  section: byId("rules-view", HTMLElement),
  enter({ job = "", sink = "" }) {
    byId("rules-title", HTMLElement).textContent = `Rules of ${job} → ${sink}`;
    moves += 1;
    report();
    // A step from one rule to another needs no request. Whoever comes from elsewhere gets the current rules.
    if (!body.hidden && list.contains(document.activeElement) && isShown(book)) {
      draw();
      return revealChoice();
    }
    const key = JSON.stringify([job, sink]);
    book = books.get(key) ?? new RuleBook(job, sink);
    books.set(key, book);
    body.hidden = mustLoad = true;
  },
  jobsWanted: ({ job = "" }) => ({ job, limit: "1" }),
  load: async () => open,
};

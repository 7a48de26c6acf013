// @ts-check
// The rules of one sink, as they were last loaded, with their drafts. It writes them, and touches no page.

import { Refusal, WrongToken, get, post } from "./api.js";
import { draftsOf, dropDraft, keepDraft } from "./drafts.js";
import { endOfStillness, holdStill } from "./refresh.js";
import { fieldsOf, ruleOf, sameFields } from "./rule_form.js";

/**
 * @typedef {import("./types.js").Rule} Rule
 * @typedef {import("./drafts.js").Draft} Draft
 * @typedef {import("./rule_form.js").Fields} Fields
 */

/** @param {?Rule} one @param {?Rule} other @returns {boolean} */
export function isSameRule(one, other) {
  return one?.name === other?.name && one?.source_table === other?.source_table;
}

export class RuleBook {
  /** @param {string} job @param {string} sink */
  constructor(job, sink) {
    this.place = { job, sink };
    /** @type {Rule[]} */
    this.rules = [];
  }

  // A draft that reads like a saved rule is no edit: its save has worked, though the answer was lost.
  async load() {
    this.rules = await get("rules", this.place);
    for (const { base, fields } of draftsOf(this.place)) {
      if (this.savedAs(fields)) dropDraft(this.place, base);
    }
  }

  /** @param {Fields} fields @returns {Rule | undefined} The rule that has just this content. */
  savedAs(fields) {
    if (fields.events.length === 0) return undefined;
    const content = fieldsOf(ruleOf(fields));
    return this.rules.find((rule) => sameFields(fieldsOf(rule), content));
  }

  /** @param {?Rule} base @returns {Rule | undefined} That rule as it is now, when its table may be another. */
  presentOf(base) {
    const named = this.rules.filter((rule) => rule.name === base?.name);
    const isDrafted = draftsOf(this.place).some((draft) => isSameRule(draft.base, named[0]));
    return named.find((rule) => isSameRule(rule, base)) ?? (named.length === 1 && !isDrafted ? named[0] : undefined);
  }

  /** @param {?Rule} rule Null for the new one. @returns {Draft | undefined} */
  draftOf(rule) {
    return draftsOf(this.place).find(({ base }) => isSameRule(this.presentOf(base) ?? base, rule));
  }

  /** @returns {Rule[]} The saved rules, and those that are gone but have a draft. */
  listed() {
    const bases = draftsOf(this.place).flatMap((draft) => draft.base ?? []);
    return [...this.rules, ...bases.filter((base) => !this.presentOf(base))];
  }

  /** @param {?Rule} base @returns {boolean} Whether someone has changed or deleted that rule. */
  hasConflict(base) {
    return base !== null && (this.presentOf(base)?.revision ?? "") !== base.revision;
  }

  /**
   * Makes a draft an edit of the rule as it is now. If that is gone, saving the draft will make it anew.
   * @param {Rule} base
   * @param {Fields} fields
   */
  rebase(base, fields) {
    const present = this.presentOf(base) ?? { ...base, version: 0, revision: "" };
    dropDraft(this.place, base);
    keepDraft(this.place, { base: present, fields });
  }

  /**
   * The rules are loaded again whatever the answer is. That may be lost, or be the refusal of a request that the
   * browser has repeated, so they decide whether a write that seems to have failed has worked.
   * @param {"save" | "delete"} action
   * @param {object} rule
   * @param {() => boolean} hasWorked
   * @returns {Promise<import("./types.js").Warning[]>}
   */
  async write(action, rule, hasWorked) {
    holdStill();
    const sent = post(`rules/${action}`, { ...this.place, ...rule }).finally(endOfStillness);
    const { warnings = [], failure } = await sent.catch((failure) => ({ failure }));
    const isLoaded = await this.load().then(() => true, () => false);
    if (!failure || (isLoaded && hasWorked())) return warnings;
    if (failure instanceof WrongToken || failure instanceof Refusal) throw failure;
    throw new Error(`${failure.message} It may be ${action}d all the same: press "Load again" to see.`);
  }

  /**
   * @param {?Rule} base
   * @param {Fields} sent
   * @returns {Promise<{saved?: Rule, hasMore: boolean, warnings: import("./types.js").Warning[]}>} There is no
   *   `saved` if someone has replaced it already, or if the rules could not be loaded. The draft then stays.
   */
  async save(base, sent) {
    const { version = 0, revision } = base ?? {};
    const seen = base && { name: base.name, ...(revision && { version, revision }) };
    const findSaved = () => [this.savedAs(sent)].find((rule) => rule?.version === version + 1);
    const warnings = await this.write("save", { ...ruleOf(sent), ...seen }, () => Boolean(findSaved()));
    const saved = findSaved();
    const typed = draftsOf(this.place).find((draft) => isSameRule(draft.base, base))?.fields ?? sent;
    const hasMore = !sameFields(typed, sent);
    if (saved) dropDraft(this.place, base);
    if (saved && hasMore) keepDraft(this.place, { base: saved, fields: { ...typed, name: saved.name } });
    return { saved, hasMore, warnings };
  }

  /** @param {Rule} rule */
  async delete(rule) {
    const isGone = () => !this.rules.some(({ name }) => name === rule.name);
    await this.write("delete", { name: rule.name, revision: rule.revision }, isGone);
    this.rules = this.rules.filter(({ revision }) => revision !== rule.revision);
    dropDraft(this.place, rule);
  }
}

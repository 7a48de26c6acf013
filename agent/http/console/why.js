// @ts-check
// What `rowcall why` says of a key that is searched for. That asks the job's database, so an answer is kept
// until the search or its runs change.

import { Refusal, get } from "./api.js";
import { button } from "./buttons.js";
import { byId, element, messageOf, patch, withCode } from "./dom.js";
import { localTime } from "./format.js";

/**
 * @typedef {import("./types.js").Why} Why
 * @typedef {{job: string, table: string, time?: string, why?: Why, problem?: string, isNoKey?: boolean}} Inquiry
 */

const mostJobsAsked = 3;
const place = byId("runs-why", HTMLElement);

/** @type {{subject: string, key: string, inquiries: Inquiry[], isJobWanted: boolean, hasRuns: boolean}} */
let shown = { subject: "", key: "", inquiries: [], isJobWanted: false, hasRuns: false };

/** @param {Inquiry} inquiry @param {string} [table] */
async function ask(inquiry, table = inquiry.table) {
  const outcome = await get("why", { job: inquiry.job, key: shown.key, table }).then(
    (why) => ({ why, problem: undefined, isNoKey: false }),
    (failure) => ({
      why: undefined,
      problem: messageOf(failure),
      isNoKey: failure instanceof Refusal && failure.status === 400,
    })
  );
  Object.assign(inquiry, outcome, { table, time: new Date().toISOString() });
  draw();
}

/** @param {Inquiry} inquiry @param {Why} why @returns {import("./dom.js").Child[]} */
function answer(inquiry, { reason, hint, notes, tables, condition, values_text }) {
  return [
    element("p.reason", {}, ...withCode(reason)),
    condition && element("pre", {}, condition, values_text && `\nwith ${values_text}`),
    ...notes.map((note) => element("p.quiet", {}, ...withCode(note))),
    hint && element("p.quiet", {}, ...withCode(hint)),
    tables?.length ? element("div.choices", {}, ...tables.map((table) => button(table, () => ask(inquiry, table)))) : null,
  ];
}

/** @param {Inquiry} inquiry @returns {Element} */
function card(inquiry) {
  const { job, why, problem, time } = inquiry;
  return element(
    "div.why.panel",
    { "data-key": job },
    element(
      "div.heading",
      {},
      element("h3", {}, `${shown.key} in ${job}`, why?.table && why.table !== job && ` (${why.table})`),
      element("span.quiet", {}, time ? `as of ${localTime(time).slice(11)}` : "asking its database…"),
      time && button("Ask again", () => ask(inquiry))
    ),
    problem && element("p.warning", {}, problem),
    ...(why ? answer(inquiry, why) : [])
  );
}

function draw() {
  const { inquiries, isJobWanted, hasRuns } = shown;
  // A text that is no key may have been meant for the errors, or for another job.
  const isAlone = !hasRuns && inquiries.length === 1;
  patch(place, [
    ...inquiries.filter(({ isNoKey, time }) => isAlone || (time && !isNoKey)).map(card),
    isJobWanted && element("p.quiet", {}, "Choose a job to learn what has become of that row."),
  ]);
}

/**
 * @param {string} key Empty if there is nothing to ask.
 * @param {string[]} jobs Those that the search covers.
 * @param {import("./types.js").Run[]} runs Those that it has found.
 * @param {boolean} areOfKey Otherwise they only mention it.
 */
export function showWhy(key, jobs, runs, areOfKey) {
  const own = areOfKey ? runs : [];
  const candidates = jobs.length <= mostJobsAsked ? jobs : [...new Set(own.map((run) => run.job))].sort();
  const asked = key && candidates.length <= mostJobsAsked ? candidates : [];
  // A run that is tried again and again changes between these two.
  const states = own.map(({ id, status }) => [id, status === "running" ? "queued" : status]);
  const subject = JSON.stringify([key, asked, states]);
  if (subject === shown.subject) return;
  const earlier = key === shown.key ? shown.inquiries : [];
  const inquiries = asked.map((job) => ({ table: "", ...earlier.find((each) => each.job === job), job }));
  shown = { subject, key, inquiries, isJobWanted: Boolean(key) && asked.length === 0, hasRuns: runs.length > 0 };
  draw();
  for (const inquiry of inquiries) ask(inquiry);
}

export function forgetWhy() {
  shown = { subject: "", key: "", inquiries: [], isJobWanted: false, hasRuns: false };
  draw();
}

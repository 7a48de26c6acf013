// @ts-check
// The view of the runs, newest first. The agent searches and pages them.

import { addressOf, bindFilter } from "./address.js";
import { Refusal, getPage } from "./api.js";
import { byId, element, link, patch } from "./dom.js";
import { countOf, localTime } from "./format.js";
import { jobCard } from "./job_card.js";
import { refreshAtOnce } from "./refresh.js";
import { foldAll, runLines } from "./run_lines.js";
import { forgetWhy, showWhy } from "./why.js";

/**
 * @typedef {import("./types.js").Query} Query
 * @typedef {{items: import("./types.js").Run[], next: ?string, by?: "id" | "key" | "mention", problem?: string}} Found
 */

const pageSize = 50;
const jobField = byId("filter-job", HTMLSelectElement);
const setFilter = bindFilter(byId("runs-filter", HTMLFormElement), "runs", refreshAtOnce);

/** @type {Map<string, string>} The agent pages only into the past, so the way back is kept here. */
const newerPages = new Map();
/** @type {string[]} */
let jobNames = [];
let redraw = () => {};

// A whole key comes first: among the runs that merely mention 42, that of order 42 would be lost. Nor is
// order 420 an answer to 42, unless the user asks for all text.
/** @param {Query} query @returns {Promise<Found>} */
async function findRuns({ job = "", status = "", after = "", search = "", within }) {
  /** @param {Query} wanted */
  const find = (wanted) => getPage("runs", { job, status, after, limit: String(pageSize), ...wanted });
  if (/^evt_[0-9a-f]{28}$/.test(search)) return { ...(await find({ id: search })), by: "id" };
  if (!search || within === "text") return find({ search });
  const page = await find({ key: search });
  if (page.items.length > 0) return { ...page, by: "key" };
  return { ...(await find({ search, numbers: "whole" })), by: "mention" };
}

/** @param {string} chosen It may be one that the agent does not know, from an old address. */
function listJobs(chosen = "") {
  const names = [...new Set([...jobNames, chosen])].filter(Boolean).sort();
  const options = names.map((name) => element("option", { "data-key": name }, name));
  patch(jobField, [element("option", { value: "" }, "All jobs"), ...options]);
}

/** @param {Query} query @param {Found} found @param {?string} since @returns {import("./dom.js").Child[]} */
function footer(query, { items, next, by, problem }, since) {
  const here = addressOf("runs", query);
  const newest = addressOf("runs", { ...query, after: "" });
  const older = next && addressOf("runs", { ...query, after: next });
  if (older) newerPages.set(older, here);
  const newer = newerPages.get(here);
  let note = `${countOf(items.length, "run")}${by === "key" ? ` with the key ${query.search}` : ""}`;
  note += next || query.after ? " on this page. " : ". ";
  if (items.length === 0) note = query.search || query.job || query.status ? "No run matches. " : "No runs.";
  if (items.length === 0 && by === "mention") note = "";
  // A run that is not found may only be too old.
  const reach = since && !next && element("p.quiet.reach", {}, `Finished runs are kept back to ${localTime(since)}.`);
  const wider = by && by !== "id" && link(addressOf("runs", { ...query, after: "", within: "text" }), "a", "Search all text");
  return [
    !problem && element("p.quiet", { role: "status" }, note, wider),
    !problem && reach,
    query.after && link(newest, "a.button", "Newest"),
    newer && newer !== newest && link(newer, "a.button", "Newer"),
    older && link(older, "a.button", "Older"),
  ];
}

/** @param {Query} query @param {Found} found @returns {string} */
function verdict({ job, status, search }, { by, items }) {
  if (by !== "mention") return "";
  const runs = `${status ? `${status} ` : ""}run${job ? ` of ${job}` : ""}`;
  return `No ${runs} has the key ${search}.${items.length > 0 ? " These only mention it." : ""}`;
}

/** @param {Query} query @param {Found} found @param {import("./types.js").Overview} overview */
function draw(query, found, overview) {
  redraw = () => draw(query, found, overview);
  const setting = {
    now: overview.time,
    readOnly: overview.read_only,
    removedSinks: overview.removed_sinks,
    triesAreOpen: (found.by === "id" || found.by === "key") && found.items.length <= 5,
    redraw: () => redraw(),
  };
  jobNames = overview.names;
  listJobs(query.job);
  patch(byId("runs-job", HTMLElement), overview.jobs.map((job) => jobCard(job, overview)));
  patch(byId("runs-problem", HTMLElement), [found.problem]);
  patch(byId("runs-verdict", HTMLElement), [verdict(query, found)]);
  const key = found.by === "key" || found.by === "mention" ? query.search : "";
  showWhy(key, query.job ? [query.job] : overview.names, found.items, found.by === "key");
  patch(byId("runs", HTMLElement), found.items.flatMap((run) => runLines(run, setting)));
  patch(byId("runs-pages", HTMLElement), footer(query, found, overview.history_since));
  byId("runs-table", HTMLElement).hidden = found.items.length === 0;
}

/** @type {import("./types.js").View} */
export const runsView = {
  section: byId("runs-view", HTMLElement),
  enter(query) {
    foldAll();
    forgetWhy();
    listJobs(query.job);
    setFilter(query);
  },
  jobsWanted: ({ job = "" }) => ({ job, limit: job ? "1" : "0" }),
  async load(query) {
    const found = await findRuns(query).catch((failure) => {
      if (failure instanceof Refusal) return { items: [], next: null, problem: failure.message };
      throw failure;
    });
    return (overview) => draw(query, found, overview);
  },
};

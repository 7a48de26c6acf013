// @ts-check
// The view of the jobs, a page at a time. The agent puts the unwell ones first.

import { addressOf, bindFilter } from "./address.js";
import { byId, element, link, patch } from "./dom.js";
import { countOf, relative } from "./format.js";
import { jobCard } from "./job_card.js";
import { refreshAtOnce } from "./refresh.js";

/** @typedef {import("./types.js").Query} Query */

const pageSize = 25;

/** @param {Query} query @returns {number} */
function pageOf(query) {
  return /^[1-9]\d{0,5}$/.test(query.page) ? Number(query.page) : 1;
}

/** @param {Query} query @returns {string} */
function shownOf({ show }) {
  return ["unwell", "paused"].includes(show) ? show : "";
}

/** @param {import("./types.js").Agent} agent @param {string} now @returns {Element} */
function agentEntry({ name, version, since, once, jobs }, now) {
  const facts = `${countOf(jobs, "job")}, version ${version}, joined ${relative(since, now)}${once ? ", runs once" : ""}`;
  return element("li.panel", { "data-key": name }, element("b", {}, name), " ", element("span.quiet", {}, facts));
}

/** @param {Query} query @param {import("./types.js").Overview} overview */
function draw(query, overview) {
  const { jobs, matched, names } = overview;
  const page = pageOf(query);
  const before = (page - 1) * pageSize;
  /** @param {number} number */
  const addressOfPage = (number) => addressOf("jobs", { ...query, page: number > 1 ? String(number) : "" });
  let note = `${before + 1} to ${before + jobs.length} of ${countOf(matched, "job")}`;
  if (jobs.length === matched) note = "";
  if (jobs.length === 0) note = names.length === 0 ? "There are no jobs." : "No job matches.";

  patch(byId("agents", HTMLElement), overview.agents.map((agent) => agentEntry(agent, overview.time)));
  patch(byId("jobs", HTMLElement), jobs.map((job) => jobCard(job, overview)));
  patch(byId("jobs-pages", HTMLElement), [
    element("p.quiet", { role: "status" }, note),
    page > 1 && link(addressOfPage(Math.min(page - 1, Math.ceil(matched / pageSize))), "a.button", "Previous"),
    before + pageSize < matched && link(addressOfPage(page + 1), "a.button", "Next"),
  ]);
}

/** @type {import("./types.js").View} */
export const jobsView = {
  section: byId("jobs-view", HTMLElement),
  enter: bindFilter(byId("jobs-filter", HTMLFormElement), "jobs", refreshAtOnce),
  jobsWanted: (query) => ({
    search: query.search ?? "",
    show: shownOf(query),
    offset: String((pageOf(query) - 1) * pageSize),
    limit: String(pageSize),
  }),
  load: async (query) => (overview) => draw(query, overview),
};

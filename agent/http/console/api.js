// @ts-check
// The agent's API. Addresses are relative, so that the console also works below a proxy's path.

import { recall, remember } from "./storage.js";

const patience = 90000;

export class WrongToken extends Error {}
// The agent has answered, and says what is wrong with the request.
export class Refusal extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => recall("token"),
  /** @param {?string} value */
  set: (value) => remember("token", value),
};

/** @param {string} message @param {?string} [hint] @returns {string} */
export function withHint(message, hint) {
  return hint ? `${message}\nhint: ${hint}` : message;
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<Response>} */
async function call(path, options) {
  // A header takes bytes, one to a character.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token.get() ?? ""));
  const headers = { Authorization: `Bearer ${bytes}` };
  const limit = new AbortController();
  setTimeout(() => limit.abort(), patience);
  const response = await fetch(`api/${path}`, { ...options, headers, signal: limit.signal }).catch(() => {
    throw new Error("The agent does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new WrongToken("That is not the agent's token.");
  const { error, hint } = await response.json().catch(() => ({}));
  throw error ? new Refusal(withHint(error, hint), response.status) : new Error(`HTTP ${response.status}.`);
}

/** @param {string} path @param {import("./types.js").Query} [query] @returns {Promise<any>} */
export async function get(path, query = {}) {
  return (await call(`${path}?${new URLSearchParams(query)}`)).json();
}

/**
 * @param {string} path
 * @param {import("./types.js").Query} query
 * @returns {Promise<{items: any[], next: ?string}>} `next` is the `after` of the next page.
 */
export async function getPage(path, query) {
  const response = await call(`${path}?${new URLSearchParams(query)}`);
  return { items: await response.json(), next: response.headers.get("Next-Page") };
}

/** @param {string} path @param {object} body @returns {Promise<any>} */
export async function post(path, body) {
  return (await call(path, { method: "POST", body: JSON.stringify(body) })).json();
}

// @ts-check
// The address names the view and its filters, as in #/runs?job=orders&status=failed. It is all in the
// fragment, so a proxy needs no rule for it, and a key that is searched for stays out of a Referer.

/** @typedef {import("./types.js").Query} Query */

const typingPause = 300;

/** @returns {{view: string, query: Query}} */
export function currentAddress() {
  const [, view = "", query = ""] = location.hash.match(/^#\/(\w*)\??(.*)/) ?? [];
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} view @param {Query} [query] Empty values are left out. @returns {string} */
export function addressOf(view, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return text ? `#/${view}?${text}` : `#/${view}`;
}

/**
 * Makes a form's fields write the address.
 * @param {HTMLFormElement} form
 * @param {string} view
 * @param {() => void} changed
 * @returns {(query: Query) => void} Sets the fields from an address.
 */
export function bindFilter(form, view, changed) {
  const fields = /** @type {(HTMLInputElement | HTMLSelectElement)[]} */ ([...form.elements]);
  let timer = 0;
  /** @param {"pushState" | "replaceState"} how */
  const write = (how) => {
    clearTimeout(timer);
    if (currentAddress().view !== view) return;
    const address = addressOf(view, Object.fromEntries(fields.map(({ name, value }) => [name, value.trim()])));
    if (address === location.hash) return;
    history[how](null, "", address);
    changed();
  };
  // Typing adds no step to the browser's history, and asks the agent only at a pause.
  form.addEventListener("input", ({ target }) => {
    clearTimeout(timer);
    if (target instanceof HTMLInputElement) timer = setTimeout(() => write("replaceState"), typingPause);
  });
  form.addEventListener("change", ({ target }) => target instanceof HTMLSelectElement && write("pushState"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    write("replaceState");
  });
  return (query) => {
    clearTimeout(timer);
    for (const field of fields) field.value = query[field.name] ?? "";
  };
}

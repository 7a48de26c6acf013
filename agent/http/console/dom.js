// @ts-check
// Building the page. Whatever comes from the agent enters it as a text node or an attribute's value.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (found instanceof type) return found;
  throw new Error(`the page has no #${id}`);
}

/**
 * @param {string} name A tag and its classes, as in "span.pill.ok".
 * @param {Record<string, string>} attributes
 * @param {...Child} children
 * @returns {Element}
 */
export function element(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  made.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  for (const child of children) if (child) made.append(child);
  return made;
}

/** @param {string} address @param {string} name @param {...Child} children @returns {Element} */
export function link(address, name, ...children) {
  return element(name, { href: address }, ...children);
}

/** @param {string} text What stands between backticks is code. @returns {Child[]} */
export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

/** @type {WeakMap<Node, () => unknown>} What each button does. `patch` keeps it current. */
export const actions = new WeakMap();

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  /** @param {Node} node */
  const identity = (node) => `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;
  const spare = [...parent.childNodes];
  const nodes = wanted.map((node) => {
    const wantedIdentity = identity(node);
    const index = spare.findIndex((old) => identity(old) === wantedIdentity);
    if (index < 0) return node;
    const [old] = spare.splice(index, 1);
    if (old instanceof Element && node instanceof Element) patchElement(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return old;
  });
  for (const old of spare) old.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {Element} old @param {Element} wanted */
function patchElement(old, wanted) {
  for (const name of old.getAttributeNames()) {
    if (name !== "aria-busy" && !wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of [...wanted.attributes]) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const action = actions.get(wanted);
  if (action) actions.set(old, action);
  patchChildren(old, [...wanted.childNodes]);
}

/**
 * Makes `parent` look as if it held `wanted`, but keeps the nodes that it has, so that a refresh costs no
 * selection or click. An element stands in only for one with the same data-key. If what had the focus is
 * gone, the focus goes to its card or line, to the one that took that place, or to the view's title.
 * @param {Element} parent
 * @param {Child[]} wanted
 */
export function patch(parent, wanted) {
  const focused = document.activeElement;
  const place = [...parent.children].findIndex((child) => child.contains(focused));
  const holder = parent.children[place];
  patchChildren(parent, [...element("div", {}, ...wanted).childNodes]);
  if (place < 0) return;
  const title = parent.closest("section")?.querySelector("h2");
  for (const heir of [focused, holder, parent.children[place], parent.lastElementChild, title]) {
    if (!(heir instanceof HTMLElement)) continue;
    if (document.activeElement !== heir) heir.focus({ preventScroll: true });
    if (document.activeElement === heir) return;
  }
}

/** @param {unknown} failure @returns {string} */
export function messageOf(failure) {
  return failure instanceof Error ? failure.message : String(failure);
}

let toastTimer = 0;

/** @param {string} text @param {"" | "problem"} [kind] */
export function toast(text, kind = "") {
  const place = byId("toast", HTMLElement);
  place.textContent = text;
  place.className = kind;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => place.replaceChildren(), kind ? 10000 : 4000);
}

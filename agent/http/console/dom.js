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

/**
 * @param {string} label
 * @param {() => unknown} action What it throws is shown.
 * @param {string} [name]
 * @returns {Element}
 */
export function button(label, action, name = "button") {
  const made = element(name, { type: "button", "data-key": label }, label);
  made.addEventListener("click", async () => {
    try {
      await action();
    } catch (failure) {
      toast(messageOf(failure), "problem");
    }
  });
  return made;
}

/**
 * Makes `parent` look as if it held `wanted`, but keeps the nodes that it has, so that a refresh costs no
 * focus, selection or click. An element stands in only for one with the same data-key.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function patch(parent, wanted) {
  /** @param {Node} node */
  const identity = (node) => `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;
  const spare = [...parent.childNodes];
  const nodes = wanted.map((node) => {
    const index = spare.findIndex((old) => identity(old) === identity(node));
    const [old] = index < 0 ? [node] : spare.splice(index, 1);
    if (old.isEqualNode(node)) return old;
    if (!(old instanceof Element && node instanceof Element)) {
      old.nodeValue = node.nodeValue;
      return old;
    }
    for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of [...node.attributes]) old.setAttribute(name, value);
    patch(old, [...node.childNodes]);
    return old;
  });
  for (const old of spare) old.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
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

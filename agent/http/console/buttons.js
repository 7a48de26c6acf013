// @ts-check
// Buttons that act once, however often they are pressed, and show that they are busy.

import { actions, element, messageOf, toast } from "./dom.js";

/**
 * @param {string} label
 * @param {() => unknown} action The button is busy until this has settled. What it throws is shown.
 * @param {{name?: string, key?: string}} [options] A button whose label changes keeps the focus by its key.
 * @returns {Element}
 */
export function button(label, action, options = {}) {
  const { name = "button", key = label } = options;
  const made = element(name, { type: "button", "data-key": key }, label);
  actions.set(made, action);
  return made;
}

/** @param {MouseEvent} event */
async function press(event) {
  const pressed = event.target instanceof Element && event.target.closest("button");
  if (!pressed) return;
  // A disabled button would drop the focus, so a busy one only ignores clicks. The second half of a double
  // click is ignored wherever it lands, since the first may have opened another view.
  if (event.detail > 1 || pressed.hasAttribute("aria-busy")) return event.preventDefault();
  const action = actions.get(pressed);
  if (!action) return;
  event.preventDefault();
  pressed.setAttribute("aria-busy", "true");
  try {
    await action();
  } catch (failure) {
    toast(messageOf(failure), "problem");
  } finally {
    pressed.removeAttribute("aria-busy");
  }
}

document.addEventListener("click", press);
document.addEventListener("keydown", (event) => {
  const isHeldDown = event.repeat && event.key === "Enter";
  if (isHeldDown && event.target instanceof HTMLButtonElement) event.preventDefault();
});

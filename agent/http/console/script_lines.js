// @ts-check
// The line numbers beside a rule's script.

import { byId, element } from "./dom.js";

const script = byId("rule-script", HTMLTextAreaElement);
const lines = byId("rule-lines", HTMLElement);

/** @param {string} [problem] The line that it names, as in "script:4:", is marked and scrolled to. */
export function numberLines(problem = "") {
  const numbers = script.value.split("\n").map((_, index) => `${index + 1}\n`);
  const faulty = Number(problem.match(/\bscript:(\d+):/)?.[1]);
  if (faulty <= numbers.length) {
    const mark = element("mark", {}, numbers[faulty - 1]);
    lines.replaceChildren(numbers.slice(0, faulty - 1).join(""), mark, numbers.slice(faulty).join(""));
    script.scrollTop = (faulty - 3) * parseFloat(getComputedStyle(script).lineHeight);
  } else {
    lines.textContent = numbers.join("");
  }
  lines.scrollTop = script.scrollTop;
}

script.addEventListener("input", () => numberLines());
script.addEventListener("scroll", () => (lines.scrollTop = script.scrollTop));

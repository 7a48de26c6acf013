// @ts-check
// When the page is drawn again. It holds still for a moment after a click, and while the pointer is aiming,
// so that what is clicked is what was seen: the second half of a double click finds the same, busy button.

const interval = 2000;
const stillness = 500;
const longestSilence = 5000;

/** @type {() => Promise<() => void>} */
let load = async () => () => {};
let onSilence = () => {};
/** @type {Promise<void>} */
let latest = Promise.resolve();
let turns = 0;
let drawnTurn = 0;
let timer = 0;
let stillUntil = 0;
let lastTook = 0;

export function holdStill() {
  stillUntil = performance.now() + stillness;
}

export async function endOfStillness() {
  while (performance.now() < stillUntil) {
    await new Promise((resolve) => setTimeout(resolve, stillUntil - performance.now()));
  }
}

/** @param {number} turn */
async function take(turn) {
  clearTimeout(timer);
  const began = performance.now();
  const silence = setTimeout(() => turn > drawnTurn && onSilence(), longestSilence);
  const draw = await load();
  clearTimeout(silence);
  // A search that is hard work for the agent is repeated less often. One slow answer may only be a hitch.
  const took = performance.now() - began;
  const pause = Math.max(document.hidden ? 30 * interval : interval, 4 * Math.min(took, lastTook));
  lastTook = took;
  await endOfStillness();
  // Only the newest turn may draw, since answers can overtake each other.
  if (turn !== turns) return latest;
  timer = setTimeout(refresh, Math.min(pause, 30 * interval));
  drawnTurn = turn;
  draw();
}

/** @returns {Promise<void>} Settles once the page shows what the agent knew after this call. */
export function refresh() {
  latest = take(++turns);
  return latest;
}

// For a change of view or filter, which the user is waiting for.
export function refreshAtOnce() {
  stillUntil = 0;
  document.body.classList.add("loading");
  refresh();
}

/**
 * @param {typeof load} loader Fetches, never throws, and gives the function that draws.
 * @param {() => void} showSilence Called when an answer is overdue.
 */
export function keepFresh(loader, showSilence) {
  load = loader;
  onSilence = showSilence;
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("pointermove", ({ target, movementX, movementY }) => {
    if ((movementX || movementY) && target instanceof Element && target.closest("main button")) holdStill();
  });
}

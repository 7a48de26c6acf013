// @ts-check
// What outlasts a reload. It lasts as long as the tab, and unlike a cookie it is never sent anywhere.

/** @type {Map<string, ?string>} This serves alone where the browser's storage is full or switched off. */
const written = new Map();

// Several agents may be below one proxy, and must not get each other's tokens.
/** @param {string} name @returns {string} */
function keyOf(name) {
  return `rowcall ${new URL(".", location.href).pathname} ${name}`;
}

/** @param {string} name @returns {?string} */
export function recall(name) {
  if (written.has(name)) return written.get(name) ?? null;
  try {
    return sessionStorage.getItem(keyOf(name));
  } catch {
    return null;
  }
}

/** @param {string} name @param {?string} text Null forgets it. */
export function remember(name, text) {
  written.set(name, text);
  try {
    sessionStorage.removeItem(keyOf(name));
    if (text !== null) sessionStorage.setItem(keyOf(name), text);
  } catch {
    // It then lasts until the next reload.
  }
}

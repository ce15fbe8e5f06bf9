// The address holds the page and its filters, as in #/pods?find=web, so that it can be shared and gone back to.

/** @param {string[]} page @param {Record<string, string>} [filters] */
export function href(page, filters = {}) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value)).toString();
  return `#/${page.map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

export const currentPage = () => (location.hash.split("?")[0] ?? "").split("/").slice(1).map(decodeURIComponent);

const currentFilters = () => new URLSearchParams(location.hash.split("?").slice(1).join("?"));

/** @param {string} name */
export const filter = (name) => currentFilters().get(name) ?? "";

/** It adds no step to the history. @param {Record<string, string>} changes */
export function setFilters(changes) {
  history.replaceState(history.state, "", href(currentPage(), { ...Object.fromEntries(currentFilters()), ...changes }));
}

/** Every word must occur, in any case and order. @param {string} wanted @param {string[]} texts */
export function matches(wanted, texts) {
  const all = texts.join(" ").toLowerCase();
  const words = wanted.toLowerCase().split(/\s+/);
  return words.every((word) => all.includes(word));
}

// Building blocks. A string always becomes text, never markup.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** @param {number} value */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} name */
export const nodeHref = (name) => `#/node/${encodeURIComponent(name)}`;

/** @param {string} name */
export const nodeLink = (name) => h("a", { href: nodeHref(name) }, name);

/** @param {string} namespace @param {string} name */
export const podLink = (namespace, name) =>
  h("a", { href: `#/pod/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}` }, `${namespace}/${name}`);

/** @param {string} text */
export const note = (text) => h("p", { class: "note" }, text);

/** @param {unknown} error */
export const failure = (error) =>
  h("p", { class: "error", role: "alert" }, `Error: ${error instanceof Error ? error.message : String(error)}`);

/** @param {string} title @param {(Child | Child[])[]} children */
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), ...children);

/** @param {string[]} headings @param {(Child | Child[])[][]} rows */
export function table(headings, rows) {
  const head = h(
    "tr",
    {},
    headings.map((heading) => h("th", { scope: "col" }, heading)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((cell) => h("td", {}, cell)),
    ),
  );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

/** Sets how full an element is drawn. @param {HTMLElement} element @param {number} share from 0 to 1 */
export function filled(element, share) {
  element.style.setProperty("--share", `${100 * Math.min(share || 0, 1)}%`);
  return element;
}

/** @param {number} share */
export const bar = (share) => filled(h("span", { class: "bar", "aria-hidden": "true" }), share);

/**
 * @template {string} Value
 * @param {string} label
 * @param {[Value, string][]} options
 * @param {Value} current
 * @param {(value: Value) => void} change
 */
export function choice(label, options, current, change) {
  const select = h(
    "select",
    { name: label },
    options.map(([value, text]) => h("option", { value }, text)),
  );
  select.value = current;
  select.addEventListener("change", () => change(/** @type {Value} */ (select.value)));
  return h("label", {}, label, select);
}

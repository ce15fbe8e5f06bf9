// Building blocks. A string always becomes text, never markup.

import { filter, setFilters } from "./address.js";

/** @import { Content } from "./types" */

/** @param {Content} content @returns {(Node | string)[]} */
const flatten = (content) => (Array.isArray(content) ? content.flatMap(flatten) : content ? [content] : []);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Content[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of flatten(children)) element.append(child);
  return element;
}

/** @param {Element} element @param {Content[]} children */
export const fill = (element, ...children) => element.replaceChildren(...flatten(children));

/** @param {Content[]} children */
export const note = (...children) => h("p", { class: "note" }, children);

/** @param {Content[]} children */
export const lead = (...children) => h("p", { class: "lead" }, children);

/** @param {"bad" | "warn" | "good" | "plain"} tone @param {string} text */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const failure = (error) => h("p", { class: "error", role: "alert" }, `Error: ${reason(error)}`);

/** @param {string} title @param {Content[]} children */
export const section = (title, ...children) => h("section", {}, h("h2", {}, title), children);

/** @param {Content[]} items */
export function list(items) {
  const entries = items.map((item) => h("li", {}, item));
  return entries.length > 0 && h("ul", {}, entries);
}

/** @param {string} text @param {() => void} action */
export function button(text, action) {
  const element = h("button", { type: "button" }, text);
  element.addEventListener("click", action);
  return element;
}

/** A place for answers that take time. Only the answer to the last question is shown. */
export function slot() {
  const element = h("div", {}, note("Working…"));
  let questions = 0;
  /** @param {Promise<Content> | Content} answer */
  async function show(answer) {
    const question = ++questions;
    element.ariaBusy = "true";
    const content = await Promise.resolve(answer).catch(failure);
    if (question !== questions) return;
    fill(element, content);
    element.ariaBusy = null;
  }
  return { element, show };
}

/** Lets the rest of the view appear first. @param {Promise<Content>} answer */
export function later(answer) {
  const { element, show } = slot();
  void show(answer);
  return element;
}

/**
 * @template {string} Value
 * @param {string} label
 * @param {[Value, string][]} options
 * @param {Value} current
 * @param {(value: Value) => void} change
 */
export function choice(label, options, current, change) {
  const entries = options.map(([value, text]) => h("option", { value }, text));
  const select = h("select", { name: label }, entries);
  select.value = current;
  select.addEventListener("change", () => change(/** @type {Value} */ (select.value)));
  return h("label", {}, label, select);
}

/**
 * A choice that is kept in the address. The first option holds until another is chosen.
 * @template {string} Value
 * @param {string} label
 * @param {string} name
 * @param {[Value, string][]} options
 * @param {() => void} changed
 */
export function filterChoice(label, name, options, changed) {
  const value = () => /** @type {Value} */ ((options.find(([own]) => own === filter(name)) ?? options[0])?.[0]);
  const element = choice(label, options, value(), (chosen) => {
    setFilters({ [name]: chosen });
    changed();
  });
  return { element, value };
}

/** A search field that is kept in the address as `find`. @param {string} placeholder @param {() => void} changed */
export function finder(placeholder, changed) {
  const input = h("input", { type: "search", name: "find", value: filter("find"), placeholder });
  input.addEventListener("input", () => {
    setFilters({ find: input.value });
    changed();
  });
  return h("label", {}, "Find", input);
}

/** @param {Content[]} children */
export const controls = (...children) => h("div", { class: "controls" }, children);

// The command that gives the same answer as a view.

import { h } from "./dom.js";

/** @import { Flags } from "./types" */

/** @type {Flags} */
let flags = { cluster: [], input: [], config: [], prices: [], prometheus: [], history: [] };

/** Takes the flags that the console was started with. @param {Flags} given */
export function setFlags(given) {
  flags = given;
}

/** @param {string} word */
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @type {(keyof Flags)[]} */
export const USUAL = ["cluster", "input", "config"];

/** @param {string[]} words @param {(keyof Flags)[]} [kinds] of the flags that it takes */
export function command(words, kinds = USUAL) {
  // The view's own words come last, so that they win over the console's flags, as they do in the view.
  const [name = "", ...own] = words;
  const all = ["saihai", name, ...kinds.flatMap((kind) => flags[kind]), ...own];
  const line = all.map((word, index) => [index > 0 && " ", h("span", {}, quoted(word))]);
  return h("p", { class: "command" }, "In a terminal: ", h("code", {}, line));
}

// Tables. In a narrow window each row becomes a card, with the headings beside its cells.

import { filter, setFilters } from "./address.js";
import { button, fill, h, note } from "./dom.js";
import { number } from "./format.js";

/** @import { Content } from "./types" */

const FIRST_ROWS = 50;
/** As the binary's own limit on a list. */
const MOST_ROWS = 5000;

/** @param {string[]} headings @param {Content[][]} rows */
export function table(headings, rows) {
  const head = headings.map((heading) => h("th", { scope: "col" }, heading));
  const cells = (/** @type {Content[]} */ row) =>
    row.map((cell, column) => h("td", { "data-heading": headings[column] ?? "" }, h("div", {}, cell)));
  const body = rows.map((row) => h("tr", {}, cells(row)));
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}

/** A few short figures, which stay side by side in any window. @param {string[]} headings @param {Content[][]} rows */
export function figureTable(headings, rows) {
  const element = table(headings, rows);
  element.className = "figures";
  return element;
}

/** How many rows the list of this name shows. It is in the address, so that Back finds the same. @param {string} name */
export const rowsShown = (name) =>
  Math.min(Math.max(Number.parseInt(filter(`more-${name}`), 10) || 0, FIRST_ROWS), MOST_ROWS);

/** @param {string} name @param {number} total @param {() => void} redraw */
export function showMore(name, total, redraw) {
  const shown = rowsShown(name);
  const more = () => {
    setFilters({ [`more-${name}`]: `${4 * shown}` });
    redraw();
  };
  const action = shown < MOST_ROWS ? button("Show more", more) : "Search, or use the command below, for the rest.";
  return total > shown && note(`The first ${number(shown)} of ${number(total)}. `, action);
}

/**
 * A table that grows on request.
 * @template Item
 * @param {string} name
 * @param {string[]} headings
 * @param {Item[]} items
 * @param {(item: Item) => Content[]} row
 */
export function longTable(name, headings, items, row) {
  const element = h("div");
  const draw = () =>
    fill(element, table(headings, items.slice(0, rowsShown(name)).map(row)), showMore(name, items.length, draw));
  draw();
  return element;
}

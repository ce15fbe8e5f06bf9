// Bars, and lines over time. The text is HTML around the drawing, so that it keeps its size in any window.

import { h } from "./dom.js";

/** @import { Series } from "./types" */

/** Sets how full an element is drawn. @param {HTMLElement} element @param {number} share from 0 to 1 */
export function filled(element, share) {
  element.style.setProperty("--share", `${100 * Math.min(share || 0, 1)}%`);
  return element;
}

/** @param {number} share @param {string} text */
export const bar = (share, text) => [filled(h("span", { class: "bar", "aria-hidden": "true" }), share), text];

/** @param {string} tag @param {Record<string, string>} attributes */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** Each value is level for its stretch of time, and a missing one leaves a gap. @param {Series} series @param {number} top */
function steps({ values, style }, top) {
  const width = 100 / values.length;
  const moves = values.map((value, index) => {
    if (value === null) return "";
    const height = 100 - (100 * value) / top;
    const start = (values[index - 1] ?? null) === null ? `M${index * width} ${height}` : `V${height}`;
    return `${start}h${width}`;
  });
  return shape("path", { d: moves.join(""), class: style });
}

/**
 * @param {string} title
 * @param {Series[]} series each across the whole width, so that one value is a level
 * @param {[string, string]} ends of the time axis
 * @param {(value: number) => string} format
 */
export function chart(title, series, ends, format) {
  const highest = Math.max(0, ...series.flatMap(({ values }) => values.map((value) => value ?? 0)));
  const top = highest || 1;
  const drawing = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" });
  drawing.ariaLabel = `${title}: ${series.map(({ label }) => label).join(", ")}`;
  drawing.append(...series.map((own) => steps(own, top)));
  const texts = (/** @type {string[]} */ all) => all.map((text) => h("span", {}, text));
  const keys = series.map(({ label, style }) => h("span", {}, h("i", { class: style }), label));
  return h(
    "figure",
    { class: "chart" },
    h("figcaption", {}, title),
    h("div", { class: "scale" }, texts([format(top), "0"])),
    drawing,
    h("div", { class: "ends" }, texts(ends)),
    h("p", { class: "legend" }, keys),
  );
}

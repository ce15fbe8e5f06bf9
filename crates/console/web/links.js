// Links to the pages of objects.

import { href } from "./address.js";
import { h } from "./dom.js";

/** @import { Content, Links } from "./types" */

/** @param {string[]} page @param {Content} text @param {Record<string, string>} [filters] */
export const link = (page, text, filters) => h("a", { href: href(page, filters) }, text);

/** @param {string} name */
export const nodeLink = (name) => link(["node", name], name);

/** @param {{namespace: string, name: string}} pod */
export const podLink = ({ namespace, name }) => link(["pod", namespace, name], `${namespace}/${name}`);

/** @param {{namespace: string, name: string}} gang */
export const gangLink = ({ namespace, name }) => link(["group", namespace, name], `${namespace}/${name}`);

/** @param {{kind: string, namespace: string, name: string}} workload */
export const workloadLink = ({ kind, namespace, name }) =>
  link(["workload", kind, namespace, name], `${namespace}/${name}`);

/** A sentence in which each name that has a page leads to it. @param {string | null | undefined} text @param {Links} links */
export function prose(text, links) {
  const parts = (text ?? "").split("`");
  return parts.map((part, index) => (index % 2 ? h("code", {}, part) : linked(part, links)));
}

/** @param {string} text @param {Links} links */
function linked(text, links) {
  // A full stop after a name is not part of it.
  const words = text.split(/([A-Za-z0-9._/-]*[A-Za-z0-9_/-])/);
  return words.map((word) => (Object.hasOwn(links, word) ? link(links[word] ?? [], word) : word));
}

/** A node that a change would add has no page. @param {string | null | undefined} name @param {Set<string>} known */
export const nodeIfKnown = (name, known) => (name && known.has(name) ? nodeLink(name) : (name ?? ""));

// Why one pod is Pending, or why it gets its node.

import { ask } from "../api.js";
import { bar, filled } from "../charts.js";
import { command } from "../command.js";
import { h, lead, list, note, section } from "../dom.js";
import { number } from "../format.js";
import { gangLink, nodeLink, prose, workloadLink } from "../links.js";
import { table } from "../tables.js";

/** @import { ExplainedNode, ExplainedPod, Links } from "../types" */

const COLOURS = 7;

/** Each node drops out at the first filter that it fails. @param {ExplainedPod} pod @param {number} total @param {Links} links */
function funnel({ causes = [] }, total, links) {
  let left = total;
  const rows = causes.map(({ plugin, cause, count, firstCount }) => {
    left -= firstCount;
    return [plugin, prose(cause, links), number(count), number(firstCount), bar(left / total, number(left))];
  });
  const start = ["All nodes", "", "", "", bar(1, number(total))];
  return table(["Filter", "Cause", "Nodes that fail", "Dropped here", "Nodes left"], [start, ...rows]);
}

/** @param {ExplainedNode[]} nodes */
function scores(nodes) {
  const earned = nodes.flatMap(({ scores = {} }) => Object.keys(scores).filter((plugin) => scores[plugin]));
  const plugins = [...new Set(earned)];
  const highest = Math.max(...nodes.map((node) => node.total ?? 0));
  const part = (/** @type {number} */ index, /** @type {string} */ text) =>
    h("span", { class: `part-${index % COLOURS}`, title: `${plugins[index]} ${text}` }, text);
  const rows = nodes.map(({ name, total = 0, scores = {} }) => {
    const points = plugins.map((plugin) => scores[plugin] ?? 0);
    const parts = points.map((own, index) => own > 0 && filled(part(index, `${index + 1}: ${own}`), own / highest));
    return [nodeLink(name), number(total), h("div", { class: "stack" }, parts)];
  });
  const keys = plugins.map((plugin, index) => h("span", {}, part(index, `${index + 1}`), plugin));
  return [table(["Node", "Total", "Score × weight"], rows), h("p", { class: "legend" }, keys)];
}

export async function podView(namespace = "", name = "") {
  const { pod, nodes, owner, gang, isAtRest, links } = await ask("pod", { namespace, name });
  const scored = pod.nodes.filter((node) => node.scores);
  const fixes = (pod.fixes ?? []).map(({ changes, node }) => [
    prose(changes.join(", and "), links),
    " → ",
    prose(node, links),
  ]);
  const misses = pod.nodes.map(({ name, failures = [] }) => [
    nodeLink(name),
    prose(failures.map((own) => own.detail || own.reason).join("; "), links),
  ]);
  const content = [
    owner && note(`A pod of the ${owner[0]} `, workloadLink({ kind: owner[0], namespace: owner[1], name: owner[2] })),
    gang && note("A member of the gang ", gangLink({ namespace, name: gang })),
    lead("It ", prose(pod.summary, links)),
    (pod.notes ?? []).map((text) => note(prose(text, links))),
    fixes.length > 0 && section("Any one of these lets it schedule", list(fixes)),
    nodes > 0 && section("Filters", funnel(pod, nodes, links)),
    scored.length > 0 && section("Best nodes", scores(scored)),
    !pod.feasibleNodes && misses.length > 0 && section("Nearest misses", table(["Node", "Why not"], misses)),
    pod.message && section("The scheduler's message", h("code", {}, pod.message)),
    command(isAtRest ? ["simulate"] : ["explain", `${namespace}/${name}`]),
  ];
  return { title: `${namespace}/${name}`, content };
}

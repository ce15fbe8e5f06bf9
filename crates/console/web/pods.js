// The pending pods by cause, and one pod's explanation.

import { ask } from "./api.js";
import { bar, counted, filled, h, nodeLink, note, number, podLink, section, table } from "./dom.js";

/** @import { ExplainedNode, ExplainedPod } from "./types" */

export async function podsView() {
  const groups = await ask("pending");
  const sections = groups.map(({ cause, count, pods }) =>
    section(
      cause,
      note(count > pods.length ? `The first ${pods.length} of ${counted(count, "pod")}` : counted(count, "pod")),
      h(
        "ul",
        { class: "columns" },
        pods.map(([namespace, name]) => h("li", {}, podLink(namespace, name))),
      ),
    ),
  );
  const total = groups.reduce((sum, group) => sum + group.count, 0);
  const empty = note("No pod is waiting. A running pod opens from its node.");
  return h("div", {}, h("h1", {}, counted(total, "pending pod")), total ? sections : empty);
}

/** Each node drops out at the first filter that it fails. @param {ExplainedPod} pod @param {number} total */
function funnel({ causes = [] }, total) {
  let left = total;
  const rows = causes.map(({ plugin, cause, count, firstCount }) => {
    left -= firstCount;
    return [plugin, cause, number(count), number(firstCount), [bar(left / total), ` ${number(left)}`]];
  });
  return table(
    ["Filter", "Cause", "Nodes that fail", "Dropped here", "Nodes left"],
    [["All nodes", "", "", "", [bar(1), ` ${number(total)}`]], ...rows],
  );
}

/** @param {ExplainedNode[]} nodes */
function scores(nodes) {
  const plugins = [
    ...new Set(nodes.flatMap((node) => Object.keys(node.scores ?? {}).filter((name) => node.scores?.[name]))),
  ];
  const highest = Math.max(...nodes.map((node) => node.total ?? 0));
  const part = (/** @type {number} */ index, /** @type {string} */ text) =>
    h("span", { class: `part-${index % 7}` }, text);
  const rows = nodes.map(({ name, total = 0, scores: points = {} }) => {
    const parts = plugins.map((plugin, index) => {
      const element = part(index, `${index + 1}: ${points[plugin]}`);
      element.title = `${plugin}: ${points[plugin]}`;
      return (points[plugin] ?? 0) > 0 && filled(element, (points[plugin] ?? 0) / highest);
    });
    return [nodeLink(name), number(total), h("div", { class: "stack" }, parts)];
  });
  const legend = h(
    "p",
    { class: "legend" },
    plugins.map((plugin, index) => h("span", {}, part(index, `${index + 1}`), plugin)),
  );
  return [table(["Node", "Total", "Score × weight"], rows), legend];
}

export async function podView(namespace = "", name = "") {
  const { pod, nodes } = await ask("pod", { namespace, name });
  const scored = pod.nodes.filter((node) => node.scores);
  const fixes = (pod.fixes ?? []).map(({ changes, node }) => h("li", {}, `${changes.join(", and ")} → ${node}`));
  const misses = pod.nodes.map((node) => [
    nodeLink(node.name),
    (node.failures ?? []).map((one) => one.detail || one.reason).join("; "),
  ]);
  return h(
    "div",
    {},
    h("h1", {}, `${namespace}/${name}`),
    h("p", { class: "lead" }, `It ${pod.summary}`),
    (pod.notes ?? []).map(note),
    fixes.length > 0 && section("Proven fixes", h("ul", {}, fixes)),
    nodes > 0 && section("Filters", funnel(pod, nodes)),
    scored.length > 0 && section("Best nodes", scores(scored)),
    !pod.feasibleNodes && misses.length > 0 && section("Nearest misses", table(["Node", "Why not"], misses)),
    pod.message && section("The scheduler's message", h("code", {}, pod.message)),
  );
}

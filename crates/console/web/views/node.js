// One node in full, with who holds each of its cards.

import { ask } from "../api.js";
import { bar } from "../charts.js";
import { badge, controls, h, list, note, section } from "../dom.js";
import { AMOUNT, counted, gibibytes, percent, RESOURCES } from "../format.js";
import { link, podLink } from "../links.js";
import { table } from "../tables.js";

/** @import { Card } from "../types" */

/** @param {Card} card */
function cardRow({ id, model, isHealthy, isOpen, memory, cores, hasMemoryInMib, pods }) {
  /** @param {[number, number]} amounts @param {(value: number) => string} format */
  const use = ([used, total], format) => [
    bar(used / total, `${format(used)} taken`),
    note(isOpen ? `${format(Math.max(total - used, 0))} left` : "none on offer"),
  ];
  return [
    [id, note(model)],
    isOpen ? badge("good", "Healthy") : badge("bad", isHealthy ? "Closed" : "Unhealthy"),
    use(memory, (value) => (hasMemoryInMib ? gibibytes(value / 1024) : percent(value / memory[1]))),
    use(cores, (value) => percent(value / cores[1])),
    pods.map(([namespace, name]) => h("div", {}, podLink({ namespace, name }))),
  ];
}

export async function nodeView(name = "") {
  const { tile, labels, cards, pods, podsOfOtherNamespaces } = await ask("node", { name });
  const { size, requested, taints, zone, pool, isVirtual } = tile;
  const use = RESOURCES.filter(([key]) => size[key] || requested[key]).map(([key, title]) => [
    title,
    bar(requested[key] / size[key], AMOUNT[key](requested[key])),
    AMOUNT[key](Math.max(size[key] - requested[key], 0)),
    AMOUNT[key](size[key]),
  ]);
  const columns = RESOURCES.filter(([key]) => key !== "gpu" || size.gpu || pods.some((pod) => pod.gpu));
  const podRows = pods.map((pod) => [
    podLink(pod),
    ...columns.map(([key]) => (pod[key] ? AMOUNT[key](pod[key]) : "–")),
  ]);
  const peers = (/** @type {string} */ group, /** @type {string} */ find) => link(["cluster"], find, { group, find });
  const content = [
    note("Zone ", peers("zone", zone), ", pool ", peers("pool", pool)),
    controls(
      link(["what-if"], "What if it is drained?", { action: "drain", target: name }),
      link(["what-if"], "What if it fails?", { action: "fail", target: name }),
    ),
    isVirtual
      ? note("This node is virtual: the size that it reports is not counted as room.")
      : section("Room", table(["Resource", "Requested", "Left", "Allocatable"], use)),
    taints.length > 0 && section("Taints", list(taints)),
    cards.length > 0 &&
      section(
        counted(cards.length, "shared card"),
        table(["Card", "State", "Memory", "Compute", "Pods"], cards.map(cardRow)),
      ),
    section(
      counted(pods.length, "pod"),
      pods.length > 0 && table(["Pod", ...columns.map(([, title]) => title)], podRows),
      podsOfOtherNamespaces > 0 && note(`It also has ${counted(podsOfOtherNamespaces, "pod")} of other namespaces.`),
    ),
    Object.keys(labels).length > 0 && section("Labels", table(["Key", "Value"], Object.entries(labels))),
  ];
  return { title: name, content };
}

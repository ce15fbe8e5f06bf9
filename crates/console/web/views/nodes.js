// All nodes at a glance.

import { filter, href, matches } from "../address.js";
import { ask } from "../api.js";
import { filled } from "../charts.js";
import { controls, fill, filterChoice, finder, h, note } from "../dom.js";
import { AMOUNT, counted, percent, RESOURCES } from "../format.js";

/** @import { Resource, Tile } from "../types" */

/** More nodes than this leave no room for their names. */
const MAX_NAMED = 120;

/** Below zero for a node that has none of the resource. @param {Tile} node @param {Resource} resource */
const fullness = ({ size, requested }, resource) => (size[resource] ? requested[resource] / size[resource] : -1);

/** @param {Tile} node @param {Resource} resource @param {boolean} isNamed */
function tile(node, resource, isNamed) {
  const share = fullness(node, resource);
  const use = node.isVirtual ? "virtual" : share < 0 ? "none" : percent(share);
  const level = share < 0 ? "none" : share >= 0.9 ? "full" : share >= 0.7 ? "busy" : "free";
  const attributes = {
    href: href(["node", node.name]),
    class: `tile ${level}${node.taints.length ? " tainted" : ""}`,
    title: [`${node.name}: ${use}`, ...node.taints].join("\n"),
  };
  return filled(h("a", attributes, isNamed && [h("span", {}, node.name), h("b", {}, use)]), Math.max(share, 0));
}

/** @param {string} name @param {Tile[]} nodes @param {Resource} resource @param {boolean} isNamed */
function group(name, nodes, resource, isNamed) {
  const sum = (/** @type {"size" | "requested"} */ side) =>
    AMOUNT[resource](nodes.reduce((total, node) => total + node[side][resource], 0));
  const totals = `${counted(nodes.length, "node")}, ${sum("requested")} of ${sum("size")} requested`;
  const tiles = nodes.map((node) => tile(node, resource, isNamed));
  return h(
    "details",
    { open: "", class: "group" },
    h("summary", {}, h("b", {}, name), h("span", { class: "note" }, totals)),
    h("div", { class: isNamed ? "tiles named" : "tiles" }, tiles),
  );
}

/** @type {["zone" | "pool", string][]} */
const GROUPINGS = [
  ["zone", "Zone"],
  ["pool", "Pool"],
];

/** @type {[string, string][]} */
const ORDERS = [
  ["name", "Name"],
  ["fullest", "Fullest first"],
  ["emptiest", "Emptiest first"],
];

export async function nodesView() {
  const [nodes, { lacksNodes }] = await Promise.all([ask("nodes"), ask("overview")]);
  if (lacksNodes) return { title: "Nodes", content: note("You may not list the nodes.") };
  const map = h("div");
  const grouping = filterChoice("Group by", "group", GROUPINGS, draw);
  const shown = filterChoice("Show", "resource", RESOURCES, draw);
  const order = filterChoice("Order", "order", ORDERS, draw);

  function draw() {
    const [wanted, resource, key] = [filter("find"), shown.value(), grouping.value()];
    const found = nodes.filter(({ name, zone, pool, taints }) => matches(wanted, [name, zone, pool, ...taints]));
    const direction = order.value() === "fullest" ? -1 : order.value() === "emptiest" ? 1 : 0;
    found.sort((a, b) => direction * (fullness(a, resource) - fullness(b, resource)));
    const groups = [...Map.groupBy(found, (node) => node[key])].sort(([a], [b]) => a.localeCompare(b));
    const drawn = groups.map(([name, members]) => group(name, members, resource, found.length <= MAX_NAMED));
    fill(map, found.length ? drawn : note(nodes.length ? "No node matches." : "There are no nodes."));
  }

  draw();
  const content = [
    controls(finder("Name, zone, pool or taint", draw), grouping.element, shown.element, order.element),
    note(
      "A tile fills with the requests of the pods that are on the node now: amber from 70%, red from 90%. A filled corner marks a taint or a cordon.",
    ),
    map,
  ];
  return { title: counted(nodes.length, "node"), content };
}

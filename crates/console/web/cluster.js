// All nodes at a glance, and one node in full.

import { ask } from "./api.js";
import { bar, choice, counted, filled, h, nodeHref, note, number, podLink, section, table } from "./dom.js";

/** @import { Resource, Tile } from "./types" */

/** @type {[Resource, string][]} */
export const RESOURCES = [
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["gpu", "GPU"],
];
export const UNITS = { cpu: "cores", memory: "GiB", gpu: "cards" };

/** More nodes than this leave no room for their names. */
const MAX_NAMED = 120;

/** @type {{group: "zone" | "pool", resource: Resource, search: string}} */
const settings = { group: "zone", resource: "cpu", search: "" };

/** @param {Tile} node @param {boolean} isNamed */
function tile({ name, size, requested, taints }, isNamed) {
  const share = requested[settings.resource] / size[settings.resource];
  const use = size[settings.resource] ? `${Math.round(100 * share)}%` : "none";
  const level = !size[settings.resource] ? "none" : share >= 0.9 ? "full" : share >= 0.7 ? "busy" : "free";
  const title = [`${name}: ${use}`, ...taints].join("\n");
  const attributes = {
    href: nodeHref(name),
    class: `tile ${level}${taints.length ? " tainted" : ""}`,
    title,
    "aria-label": title,
  };
  return filled(h("a", attributes, isNamed && [h("span", {}, name), h("b", {}, use)]), share);
}

/** @param {Tile[]} nodes */
function groups(nodes) {
  const shown = nodes.filter((node) => [node.name, ...node.taints].some((text) => text.includes(settings.search)));
  if (!shown.length) return [note(nodes.length ? "No node matches." : "The input has no nodes.")];
  const isNamed = shown.length <= MAX_NAMED;
  const sorted = [...Map.groupBy(shown, (node) => node[settings.group])].sort(([a], [b]) => a.localeCompare(b));
  return sorted.map(([name, members]) => {
    const sum = (/** @type {"size" | "requested"} */ side) =>
      number(Math.round(10 * members.reduce((total, node) => total + node[side][settings.resource], 0)) / 10);
    const totals = `${counted(members.length, "node")}, ${sum("requested")} of ${sum("size")} ${UNITS[settings.resource]} requested`;
    const tiles = h(
      "div",
      { class: isNamed ? "tiles named" : "tiles" },
      members.map((node) => tile(node, isNamed)),
    );
    return h(
      "details",
      { open: "", class: "group" },
      h("summary", {}, h("b", {}, name), h("span", { class: "note" }, totals)),
      tiles,
    );
  });
}

export async function clusterView() {
  const nodes = await ask("nodes");
  const map = h("div", {}, groups(nodes));
  const change = (/** @type {Partial<typeof settings>} */ changes) => {
    Object.assign(settings, changes);
    map.replaceChildren(...groups(nodes));
  };
  const search = h("input", { type: "search", value: settings.search, placeholder: "Name or taint" });
  search.addEventListener("input", () => change({ search: search.value }));
  const controls = [
    choice(
      "Group by",
      [
        ["zone", "Zone"],
        ["pool", "Pool"],
      ],
      settings.group,
      (group) => change({ group }),
    ),
    choice("Show", RESOURCES, settings.resource, (resource) => change({ resource })),
    h("label", {}, "Find", search),
  ];
  const legend = note(
    "A tile fills as it is requested: amber from 70%, red from 90%. A filled corner marks a taint or a cordon.",
  );
  return h(
    "div",
    {},
    h("h1", {}, counted(nodes.length, "node")),
    h("div", { class: "controls" }, controls),
    legend,
    map,
  );
}

export async function nodeView(name = "") {
  const {
    tile: { size, requested, taints, zone, pool },
    labels,
    cards,
    pods,
  } = await ask("node", { name });
  const use = RESOURCES.filter(([key]) => size[key]).map(([key, title]) => [
    title,
    bar(requested[key] / size[key]),
    `${number(requested[key])} of ${number(size[key])} ${UNITS[key]}`,
  ]);
  const cardRows = cards.map(({ id, model, taken }) => [id, model, [bar(taken), ` ${Math.round(100 * taken)}%`]]);
  const podRows = pods.map((pod) => [podLink(pod.namespace, pod.name), number(pod.cpu), number(pod.memory)]);
  return h(
    "div",
    {},
    h("h1", {}, name),
    note(`Zone ${zone}, pool ${pool}`),
    section("Requested", table(["Resource", "Share", "Amount"], use)),
    taints.length > 0 &&
      section(
        "Taints",
        h(
          "ul",
          {},
          taints.map((taint) => h("li", {}, taint)),
        ),
      ),
    cards.length > 0 && section("Shared cards", table(["Card", "Model", "Taken"], cardRows)),
    section(
      counted(pods.length, "pod"),
      pods.length ? table(["Pod", "Cores", "GiB"], podRows) : note("Nothing runs here."),
    ),
    section("Labels", table(["Key", "Value"], Object.entries(labels))),
  );
}

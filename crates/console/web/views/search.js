// Any pod, workload or node, by a part of its name.

import { filter } from "../address.js";
import { ask } from "../api.js";
import { controls, finder, note, section, slot } from "../dom.js";
import { counted } from "../format.js";
import { link } from "../links.js";
import { rowsShown, showMore, table } from "../tables.js";
import { podTable } from "./pods.js";

/** @type {["workload" | "group" | "node", string][]} */
const KINDS = [
  ["workload", "workload"],
  ["group", "gang"],
  ["node", "node"],
];

export async function searchView() {
  const results = slot();
  async function find() {
    const question = { text: filter("find"), count: rowsShown("results") };
    const [others, pods] = await Promise.all([ask("search", question), ask("pods", question)]);
    const sections = KINDS.map(([kind, noun]) => {
      const { total = 0, rows = [] } = others[kind] ?? {};
      const cells = rows.map(({ page, detail }) => [
        link(page, page.slice(kind === "node" ? -1 : -2).join("/")),
        detail,
      ]);
      const more = showMore("results", total, draw);
      return total > 0 && section(counted(total, noun), table(["Name", "Details"], cells), more);
    });
    const more = showMore("results", pods.total, draw);
    sections.push(pods.total > 0 && section(counted(pods.total, "pod"), podTable(pods.rows), more));
    return sections.some(Boolean) ? sections : note("Nothing matches.");
  }
  const draw = () => results.show(find());
  await draw();
  return { title: "Search", content: [controls(finder("Name, namespace, zone or pool", draw)), results.element] };
}

// The pending pods by cause, the gangs, and a list of all pods.

import { filter } from "../address.js";
import { ask } from "../api.js";
import { command } from "../command.js";
import { badge, controls, finder, lead, note, section, slot } from "../dom.js";
import { counted, number } from "../format.js";
import { gangLink, link, nodeLink, podLink, prose } from "../links.js";
import { longTable, rowsShown, showMore, table } from "../tables.js";

/** @import { Causes, PodRow } from "../types" */

/** @param {PodRow[]} pods */
export function podTable(pods) {
  const wait = (/** @type {PodRow} */ pod) =>
    pod.isForeseen ? badge("plain", "Yet to be made") : badge("warn", "Pending");
  const rows = pods.map((pod) => [podLink(pod), pod.cause === null ? nodeLink(pod.node) : wait(pod)]);
  return table(["Pod", "Node"], rows);
}

/** The pods that match, with a field to narrow them down. @param {{cause?: number, workload?: string[]}} scope */
export async function podList(scope) {
  const results = slot();
  async function find() {
    const { total, rows } = await ask("pods", { ...scope, text: filter("find"), count: rowsShown("pods") });
    return total ? [podTable(rows), showMore("pods", total, draw)] : note("No pod matches.");
  }
  const draw = () => results.show(find());
  await draw();
  return [controls(finder("Name, namespace or node", draw)), results.element];
}

/** @param {Causes} answer */
const gangTable = ({ gangs, links }) =>
  longTable("gangs", ["Gang", "Needs", "On nodes", "Pending", "Why"], gangs, (gang) => [
    gangLink(gang),
    gang.minMembers === null ? "unknown" : number(gang.minMembers),
    number(gang.running),
    number(gang.pending),
    prose(gang.message, links),
  ]);

/** @param {Causes} answer */
const causeTable = ({ causes }) =>
  longTable("causes", ["Cause", "Pods", "For example"], causes, ({ title, count, isStuck, example }) => [
    link(["pods"], title, { cause: title }),
    badge(isStuck ? "bad" : "plain", number(count)),
    podLink({ namespace: example[0], name: example[1] }),
  ]);

export async function podsView() {
  const answer = await ask("causes");
  const wanted = filter("cause");
  if (wanted) {
    const cause = answer.causes.findIndex(({ title }) => title === wanted);
    const pods = cause < 0 ? note("No pod is waiting for this reason now.") : await podList({ cause });
    return { title: "Pending pods", content: [lead(wanted), pods, command(["simulate"])] };
  }
  const total = answer.causes.reduce((sum, { count }) => sum + count, 0);
  const content = [
    total ? section(counted(total, "pending pod"), causeTable(answer)) : lead("No pod is waiting."),
    answer.gangs.length > 0 && section(counted(answer.gangs.length, "gang"), gangTable(answer)),
    section("All pods", await podList({})),
    command(["simulate"]),
  ];
  return { title: "Pods", content };
}

// One change to the cluster, and the pods that it moves. Nothing is changed for real.

import { filter, href } from "../address.js";
import { ask } from "../api.js";
import { command } from "../command.js";
import { badge, choice, fill, h, later, lead, list, note } from "../dom.js";
import { briefly, counted, number } from "../format.js";
import { nodeIfKnown, podLink, prose } from "../links.js";
import { longTable } from "../tables.js";

/** @import { Action, Answers, Move } from "../types" */

const NODES = "Node or label selector";

/** @type {Map<string, Action>} */
const ACTIONS = new Map([
  ["drain", { title: "Drain nodes", target: NODES, words: (target) => ["drain", target] }],
  ["fail", { title: "Fail nodes", target: NODES, words: (target) => ["simulate", "--fail", target] }],
  [
    "add",
    {
      title: "Add nodes",
      target: "Like the node",
      count: "Nodes",
      words: (target, count) => ["simulate", "--add-nodes", count, "--like", target],
    },
  ],
  [
    "scale",
    {
      title: "Scale a workload",
      target: "Workload",
      count: "Replicas",
      words: (target, count) => ["simulate", "--scale", `${target}=${count}`],
    },
  ],
]);

/** @param {Answers["what-if"]} answer @param {string} action */
function verdict({ harmed, notes, hasGaps, interruptions = [], pending }, action) {
  if (harmed > 0 || notes.length > 0) return badge("bad", "Harmful");
  if (hasGaps) return badge("warn", "Not sure");
  if (interruptions.length > 0) return badge("warn", "Brief outage");
  return action === "add" && pending?.after ? badge("warn", "Pods still wait") : badge("good", "No harm");
}

/** @param {Answers["what-if"]} answer @param {string} action @param {Set<string>} nodes */
function outcome(answer, action, nodes) {
  const { harmed, total, moves, notes, interruptions = [], warnings, pending, links } = answer;
  const affected = ` It affects ${counted(total, "pod")}${harmed ? `, and harms ${number(harmed)}` : ""}.`;
  const row = (/** @type {Move} */ move) => [
    // A pod that the change would make has no page.
    move.from ? podLink(move) : `${move.namespace}/${move.name}`,
    nodeIfKnown(move.from, nodes) || "–",
    nodeIfKnown(move.to, nodes) || badge(move.isHarmless ? "plain" : "bad", "None"),
    prose(briefly(move.message), links),
  ];
  return [
    lead(verdict(answer, action), (total > 0 || notes.length === 0) && affected),
    pending &&
      pending.before + pending.after > 0 &&
      note(`It leaves ${counted(pending.after, "pod")} Pending, against ${number(pending.before)} without it.`),
    action === "add" &&
      Boolean(pending?.after) &&
      note("The new nodes are there before any pending pod is tried, so pods that fit elsewhere may take their room."),
    list([...[...notes, ...interruptions].map((text) => prose(briefly(text), links)), ...warnings]),
    moves.length > 0 && longTable("moves", ["Pod", "From", "To", "Why"], moves, row),
  ];
}

/** Offers the names that hold what has been typed. @param {HTMLInputElement} input @param {() => string} action */
function suggestions(input, action) {
  const options = h("datalist", { id: "targets" });
  async function suggest() {
    const found = await ask("search", { text: input.value.split("/").at(-1) }).catch(() => undefined);
    const pages = (found?.[action() === "scale" ? "workload" : "node"]?.rows ?? []).map(({ page }) => page);
    const names = pages.map(([, first = "", namespace, name]) =>
      name ? `${namespace}/${first.toLowerCase()}/${name}` : first,
    );
    fill(
      options,
      names.map((value) => h("option", { value })),
    );
  }
  for (const event of ["input", "focus"]) input.addEventListener(event, suggest);
  return options;
}

/** Each trial is a step in the history, so that Back shows the one before. @param {string} action */
function form(action) {
  const target = h("input", {
    name: "target",
    value: filter("target"),
    required: "",
    list: "targets",
    autocomplete: "off",
  });
  const count = h("input", { name: "count", value: filter("count") || "1", required: "", type: "number", min: "0" });
  const fields = h("div", { class: "controls" });
  function choose(/** @type {string} */ chosen) {
    action = chosen;
    const own = ACTIONS.get(action);
    target.placeholder =
      action === "scale" ? "shop/deployment/web" : action === "add" ? "node-1" : "node-1, or pool=spot";
    fill(fields, h("label", {}, own?.target, target), own?.count && h("label", {}, own.count, count));
  }
  choose(action);
  const titles = [...ACTIONS].map(([name, { title }]) => /** @type {[string, string]} */ ([name, title]));
  const parts = [choice("Change", titles, action, choose), fields, h("button", { class: "primary" }, "Try it")];
  const element = h(
    "form",
    { class: "controls" },
    parts,
    suggestions(target, () => action),
  );
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    location.hash = href(["what-if"], {
      action,
      target: target.value.trim(),
      count: count.isConnected ? count.value : "",
    });
  });
  return element;
}

export async function whatIfView() {
  const [action, target, count] = [filter("action"), filter("target"), filter("count") || "1"];
  const chosen = target ? ACTIONS.get(action) : undefined;
  const { namespace } = await ask("overview");
  async function attempt() {
    const [answer, nodes] = await Promise.all([ask("what-if", { action, target, count: Number(count) }), ask("nodes")]);
    return outcome(answer, action, new Set(nodes.map(({ name }) => name)));
  }
  const content = [
    note("This is tried on a copy. Nothing changes in the cluster. Harm to any namespace counts."),
    form(ACTIONS.has(action) ? action : "drain"),
    chosen && [later(attempt()), command(chosen.words(target, count))],
    chosen && action === "fail" && note("To list the workloads that lose all their replicas, run saihai resilience."),
    chosen &&
      namespace &&
      note(`The command reports on ${namespace} alone. Leave out -n to see every namespace, as here.`),
  ];
  return { title: chosen ? `What if: ${action} ${target}` : "What if", content };
}

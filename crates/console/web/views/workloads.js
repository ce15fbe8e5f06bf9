// Every workload, with the state of its rollout.

import { filter, matches } from "../address.js";
import { ask } from "../api.js";
import { bar } from "../charts.js";
import { command } from "../command.js";
import { badge, controls, fill, filterChoice, finder, h, note } from "../dom.js";
import { briefly, counted, number } from "../format.js";
import { prose, workloadLink } from "../links.js";
import { longTable } from "../tables.js";

/** @import { Workload } from "../types" */

/** @type {Record<Workload["state"], ["bad" | "warn" | "plain" | "good", string]>} */
const STATES = {
  stuck: ["bad", "Stuck"],
  heldBack: ["warn", "Held back"],
  onItsWay: ["plain", "On its way"],
  unknown: ["warn", "Not known"],
  complete: ["good", "Complete"],
};

/** @param {Workload} workload */
export const rolloutState = ({ state }) => badge(...STATES[state]);

export async function workloadsView() {
  const { workloads, links } = await ask("workloads");
  const results = h("div");
  const states = Object.entries(STATES).map(([state, [, text]]) => /** @type {[string, string]} */ ([state, text]));
  const state = filterChoice("Rollout", "state", [["", "Any"], ...states], draw);
  const row = (/** @type {Workload} */ own) => [
    [workloadLink(own), own.message && note(prose(briefly(own.message), links))],
    own.kind,
    rolloutState(own),
    bar(own.running / own.wanted, `${number(own.running)} of ${number(own.wanted)}`),
  ];

  function draw() {
    const [text, wanted] = [filter("find"), state.value()];
    const inState = workloads.filter((own) => !wanted || own.state === wanted);
    const found = inState.filter(({ kind, namespace, name }) => matches(text, [kind, `${namespace}/${name}`]));
    const headings = ["Workload", "Kind", "Rollout", "Pods on nodes"];
    fill(results, found.length ? longTable("workloads", headings, found, row) : note("No workload matches."));
  }

  draw();
  const content = [controls(finder("Name, namespace or kind", draw), state.element), results, command(["simulate"])];
  return { title: counted(workloads.length, "workload"), content };
}

// The first page: what needs attention, the most urgent first.

import { ask } from "../api.js";
import { command, USUAL } from "../command.js";
import { badge, h, later, lead, note, reason, section } from "../dom.js";
import { briefly, counted, dollars, percent } from "../format.js";
import { gangLink, link, nodeLink, podLink, prose, workloadLink } from "../links.js";
import { subjectLink } from "./audit.js";

/** @import { Answers, Audit, Causes, Content, Tile } from "../types" */

const SHOWN_OF_EACH = 5;

/** @param {Content} mark @param {Content} headline @param {Content} detail */
const item = (mark, headline, detail) => h("li", {}, mark, h("div", {}, headline, note(detail)));

/** @param {Content[]} items */
const ranked = (items) => h("ul", { class: "ranked" }, items);

/**
 * The first few, and a way to the rest.
 * @template Item
 * @param {Item[]} all
 * @param {string} page
 * @param {(item: Item) => Content} draw
 */
function first(all, page, draw) {
  const rest = all.length - SHOWN_OF_EACH;
  return [
    ...all.slice(0, SHOWN_OF_EACH).map(draw),
    ...(rest > 0 ? [h("li", {}, h("span"), link([page], `And ${rest} more`))] : []),
  ];
}

/** @param {Causes} answer */
function pending({ causes, gangs, links }) {
  const serious = causes.filter(({ needsAttention }) => needsAttention);
  const waiting = gangs.filter(({ message }) => message);
  return [
    ...first(serious, "pods", ({ title, count, isStuck, example: [namespace, name] }) =>
      item(
        badge(isStuck ? "bad" : "warn", "Pending"),
        link(["pods"], `${counted(count, "pod")}: ${title}`, { cause: title }),
        [count > 1 ? "See why for one of them, " : "See why for ", podLink({ namespace, name })],
      ),
    ),
    ...first(waiting, "pods", (gang) => item(badge("bad", "Gang"), gangLink(gang), prose(gang.message, links))),
  ];
}

/** @param {Answers["workloads"]} answer */
function rollouts({ workloads, links }) {
  const stuck = workloads.filter(({ state }) => state === "stuck");
  return first(stuck, "workloads", (own) =>
    item(badge("bad", "Stuck"), [`${own.kind} `, workloadLink(own)], prose(briefly(own.message), links)),
  );
}

/** @param {Tile[]} nodes */
function brokenNodes(nodes) {
  const isDown = (/** @type {string} */ taint) => /^node\.kubernetes\.io\/(not-ready|unreachable)/.test(taint);
  const down = nodes.filter(({ taints }) => taints.some(isDown));
  const ailing = nodes.filter(({ unhealthyCards }) => unhealthyCards > 0);
  return [
    ...first(down, "cluster", ({ name }) =>
      item(badge("bad", "Node"), nodeLink(name), "It is not ready, or does not answer."),
    ),
    ...first(ailing, "cluster", ({ name, unhealthyCards }) =>
      item(badge("warn", "GPU"), nodeLink(name), `It has ${counted(unhealthyCards, "unhealthy card")}.`),
    ),
  ];
}

/** One line for each rule, errors first. @param {Audit} audit */
function findings({ findings, links }) {
  const serious = ["error", "warning"].flatMap((level) => findings.filter(({ severity }) => severity === level));
  return first([...Map.groupBy(serious, ({ rule }) => rule)], "audit", ([rule, own]) =>
    item(
      badge(own[0]?.severity === "error" ? "bad" : "warn", "Audit"),
      link(["audit"], `${counted(own.length, "finding")}: ${rule}`, { find: rule }),
      own[0] && [subjectLink(own[0]), ": ", prose(own[0].message, links)],
    ),
  );
}

/** @param {Answers["sizing"]} sizing */
const undersized = ({ atRisk }) =>
  first(atRisk, "workloads", (own) =>
    item(badge("warn", "Too small"), [workloadLink(own), `, container ${own.container}`], own.risks[0]?.message),
  );

/** @param {Answers["sizing"]} sizing */
function oversized({ freedByWorkload }) {
  const largest = Object.entries(freedByWorkload).filter(([, freed]) => freed >= 1);
  largest.sort(([, a], [, b]) => b - a);
  return largest.slice(0, SHOWN_OF_EACH).map(([key, freed]) => {
    const [kind = "", namespace = "", name = ""] = key.split("/");
    const detail = `Right-sizing frees about ${dollars(freed)} a month.`;
    return item(badge("plain", "Too large"), [`${kind} `, workloadLink({ kind, namespace, name })], detail);
  });
}

/** @param {Answers["cost"]} cost */
function idle({ namespace: { lines, total, priceSources } }) {
  const unused = lines.find(({ name }) => name === "(idle)")?.perMonth ?? 0;
  const headline = link(["cost"], `${dollars(unused)} a month buys room that no pod requests`);
  const detail = `That is ${percent(unused / total.perMonth)} of the bill${priceSources.estimate ? ", at estimated prices" : ""}.`;
  return unused > 0 ? ranked([item(badge("plain", "Idle"), headline, detail)]) : note("No idle room is counted.");
}

export async function attentionView() {
  const [{ hasGaps }, causes, workloads, audit, nodes] = await Promise.all([
    ask("overview"),
    ask("causes"),
    ask("workloads"),
    ask("audit"),
    ask("nodes"),
  ]);
  const urgent = [...pending(causes), ...rollouts(workloads), ...brokenNodes(nodes)];
  const [risks, sizing] = [findings(audit), ask("sizing")];
  const calm = [
    hasGaps
      ? lead(
          badge("warn", "Not sure"),
          " Nothing is seen to wait, but something was left out: see the warnings at the top.",
        )
      : lead("Every pod has a node or gets one, and no rollout is stuck."),
    note("Whether containers then stay up is not looked at."),
  ];
  const unknown = (/** @type {unknown} */ error) => note(`Requests are not held against use: ${reason(error)}`);
  const content = [
    section("Pods and rollouts", urgent.length ? ranked(urgent) : calm),
    section(
      "Risks",
      risks.length
        ? ranked(risks)
        : note(`The audit has no error or warning${hasGaps ? " in what it could see" : ""}.`),
      later(sizing.then((own) => ranked(undersized(own)), unknown)),
    ),
    section(
      "Waste",
      later(ask("cost").then(idle, (error) => note(`Idle room is not priced: ${reason(error)}`))),
      // The lack of a history is told of once, above.
      later(
        sizing.then(
          (own) => ranked(oversized(own)),
          () => "",
        ),
      ),
    ),
    command(["simulate"]),
    command(["audit"]),
    command(["cost"], [...USUAL, "prices", "prometheus"]),
  ];
  return { title: "What needs attention", content };
}

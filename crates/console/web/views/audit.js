// The audit's findings, and what each pool leaves idle.

import { filter, matches } from "../address.js";
import { ask } from "../api.js";
import { bar } from "../charts.js";
import { command } from "../command.js";
import { badge, controls, fill, finder, h, note, section } from "../dom.js";
import { AMOUNT, counted, number, RESOURCES } from "../format.js";
import { link, nodeLink, podLink, prose, workloadLink } from "../links.js";
import { longTable } from "../tables.js";

/** @import { Audit, Finding, Links } from "../types" */

/** A rule with more findings starts folded, so that it can't bury the others. */
const MAX_UNFOLDED = 10;
const WORKLOADS = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job"];

/** What has no page of its own leads to a search for it. @param {Finding} finding */
export function subjectLink({ kind, namespace = "", name }) {
  if (kind === "Node") return nodeLink(name);
  if (kind === "Pod") return podLink({ namespace, name });
  if (WORKLOADS.includes(kind)) return workloadLink({ kind, namespace, name });
  return link(["search"], namespace ? `${namespace}/${name}` : name, { find: `${namespace} ${name}`.trim() });
}

/** @param {string} name @param {Finding[]} findings @param {Links} links */
export const findingTable = (name, findings, links) =>
  longTable(name, ["Subject", "Finding"], findings, (finding) => [
    [subjectLink(finding), note(finding.kind)],
    [
      badge(finding.severity === "error" ? "bad" : finding.severity === "warning" ? "warn" : "plain", finding.severity),
      " ",
      prose(finding.message, links),
      note("Fix: ", prose(finding.fix, links)),
    ],
  ]);

/** @param {Audit["pools"]} pools */
const idleTable = (pools) =>
  longTable("pools", ["Pool", "Nodes in use", "CPU", "Memory", "GPU"], Object.entries(pools), ([name, pool]) => [
    link(["cluster"], name, { group: "pool", find: name }),
    `${number(pool.nodesUsed)} of ${number(pool.nodes)}`,
    ...RESOURCES.map(([key]) => {
      const stranded = pool.stranded[key] > 0 && note(`${AMOUNT[key](pool.stranded[key])} stranded`);
      const idle = bar(pool.idle[key] / pool.allocatable[key], AMOUNT[key](pool.idle[key]));
      return pool.allocatable[key] ? [idle, stranded] : "–";
    }),
  ]);

export async function auditView() {
  const [{ findings, pools, links }, { hasGaps }] = await Promise.all([ask("audit"), ask("overview")]);
  const calm = hasGaps
    ? "The audit found nothing, but this is no all-clear: see the warnings at the top."
    : "The audit found nothing wrong.";
  const results = h("div");

  function draw() {
    const wanted = filter("find");
    const found = findings.filter((own) =>
      matches(wanted, [own.rule, `${own.namespace ?? ""}/${own.name}`, own.message]),
    );
    const rules = [...Map.groupBy(found, ({ rule }) => rule)].map(([rule, own]) => {
      const summary = h("summary", {}, h("code", {}, rule), ` ${counted(own.length, "finding")}`);
      const details = h("details", { class: "rule" }, summary, findingTable(rule, own, links));
      details.open = own.length <= MAX_UNFOLDED || Boolean(wanted);
      return details;
    });
    fill(results, rules.length ? rules : note(wanted ? "No finding matches." : calm));
  }

  draw();
  const content = [
    findings.length > 0 && controls(finder("Rule, name or words", draw)),
    results,
    section("Idle capacity", note("Pending pods count on the nodes that they would get."), idleTable(pools)),
    command(["audit"]),
  ];
  return { title: `Audit: ${counted(findings.length, "finding")}`, content };
}

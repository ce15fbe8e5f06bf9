// The audit's findings, and what each pool leaves idle.

import { ask } from "./api.js";
import { RESOURCES, UNITS } from "./cluster.js";
import { bar, counted, h, note, number, section, table } from "./dom.js";

const MAX_FINDINGS = 500;

export async function auditView() {
  const { findings, pools } = await ask("audit");
  const rows = findings
    .slice(0, MAX_FINDINGS)
    .map(({ severity, rule, kind, namespace, name, message, fix }) => [
      h("b", { class: `severity-${severity}` }, severity),
      h("code", {}, rule),
      `${kind} ${namespace ? `${namespace}/` : ""}${name}`,
      [message, note(`Fix: ${fix}`)],
    ]);
  const idle = Object.entries(pools).map(([name, pool]) => [
    name,
    `${number(pool.nodesUsed)} of ${number(pool.nodes)}`,
    ...RESOURCES.map(([key]) => {
      const stranded = pool.stranded[key] > 0 && note(`${number(pool.stranded[key])} stranded`);
      const amount = ` ${number(pool.idle[key])} ${UNITS[key]}`;
      return pool.allocatable[key] ? [bar(pool.idle[key] / pool.allocatable[key]), amount, stranded] : "–";
    }),
  ]);
  return h(
    "div",
    {},
    h("h1", {}, counted(findings.length, "finding")),
    findings.length ? table(["Severity", "Rule", "Subject", "Finding"], rows) : note("The audit found nothing wrong."),
    findings.length > MAX_FINDINGS && note(`These are the first ${MAX_FINDINGS}; saihai audit lists them all.`),
    section("Idle capacity", table(["Pool", "Nodes in use", ...RESOURCES.map(([, title]) => title)], idle)),
  );
}

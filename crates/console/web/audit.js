// The audit's findings, and what each pool leaves idle.

import { ask } from "./api.js";
import { RESOURCES, UNITS } from "./cluster.js";
import { bar, counted, h, note, number, section, table } from "./dom.js";

const MAX_PER_RULE = 200;
/** A rule with more findings starts folded, so that it can't bury the others. */
const MAX_UNFOLDED = 10;

export async function auditView() {
  const { findings, pools } = await ask("audit");
  const rules = [...new Set(findings.map(({ rule }) => rule))].map((rule) => {
    const own = findings.filter((finding) => finding.rule === rule);
    const rows = own
      .slice(0, MAX_PER_RULE)
      .map(({ severity, kind, namespace, name, message, fix }) => [
        h("b", { class: `severity-${severity}` }, severity),
        `${kind} ${namespace ? `${namespace}/` : ""}${name}`,
        [message, note(`Fix: ${fix}`)],
      ]);
    return h(
      "details",
      own.length <= MAX_UNFOLDED ? { class: "rule", open: "" } : { class: "rule" },
      h("summary", {}, h("code", {}, rule), ` ${counted(own.length, "finding")}`),
      table(["Severity", "Subject", "Finding"], rows),
      own.length > MAX_PER_RULE && note(`These are the first ${MAX_PER_RULE}; saihai audit -o json has them all.`),
    );
  });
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
    findings.length ? rules : note("The audit found nothing wrong."),
    section("Idle capacity", table(["Pool", "Nodes in use", ...RESOURCES.map(([, title]) => title)], idle)),
  );
}

// One workload: its rollout, its findings, its use against its requests, and its pods.

import { ask } from "../api.js";
import { chart } from "../charts.js";
import { command, USUAL } from "../command.js";
import { badge, h, later, lead, note, reason, section } from "../dom.js";
import { cores, day, dollars, gibibytes, number } from "../format.js";
import { link, prose } from "../links.js";
import { table } from "../tables.js";
import { findingTable } from "./audit.js";
import { podList } from "./pods.js";
import { rolloutState } from "./workloads.js";

/** @import { Series, Usage } from "../types" */

const SCALABLE = ["Deployment", "StatefulSet", "ReplicaSet"];

/** In the order of a container's curves. */
const MEASURES = /** @type {const} */ ([
  ["CPU", "cpuMillis", (/** @type {number} */ millis) => cores(millis / 1000)],
  ["Memory", "memoryBytes", (/** @type {number} */ bytes) => gibibytes(bytes / 2 ** 30)],
]);

/** @param {Usage["containers"][number]} container @param {Usage["period"]} period */
function containerUse({ advice, curves }, { start, end }) {
  const charts = MEASURES.map(([title, field, format], index) => {
    /** @param {string} label @param {number | undefined} value @param {Series["style"]} style @returns {Series[]} */
    const level = (label, value, style) =>
      value ? [{ label: `${label} ${format(value)}`, values: [value], style }] : [];
    /** @type {Series[]} */
    const series = [
      { label: "Peak use", values: curves?.[index] ?? [], style: "measured" },
      ...level("Requested", advice.current[field], "today"),
      ...level("Recommended", advice.recommended?.[field], "advised"),
    ];
    return chart(title, series, [day(start), day(end)], format);
  });
  return [
    h("h3", {}, `Container ${advice.container}`),
    advice.risks.map(({ message }) => h("p", {}, badge("bad", "At risk"), " ", message)),
    note(advice.reason),
    (advice.notes ?? []).map((text) => note(text)),
    advice.freedPerMonth > 0 && note(`The recommendation frees ${dollars(advice.freedPerMonth)} a month.`),
    curves && h("div", { class: "pair" }, charts),
  ];
}

/** @param {Usage} usage */
const use = ({ containers, period }) => [
  containers.length ? containers.map((own) => containerUse(own, period)) : note("It has no history of use."),
  command(["rightsize"], [...USUAL, "prometheus", "history"]),
];

export async function workloadView(kind = "", namespace = "", name = "") {
  const { workload, findings, isInInput, links } = await ask("workload", { kind, namespace, name });
  const counts = [workload.wanted, workload.running, workload.updated, workload.old, workload.pending].map(number);
  const scaling = {
    action: "scale",
    target: `${namespace}/${kind.toLowerCase()}/${name}`,
    count: `${2 * workload.wanted}`,
  };
  const usage = ask("usage", { kind, namespace, name }).then(use, (error) => note(`Not known: ${reason(error)}`));
  const content = [
    lead(rolloutState(workload), " ", prose(workload.message, links)),
    table(["Wanted", "On nodes now", "Will be up to date", "Will stay old", "Will stay Pending"], [counts]),
    isInInput && SCALABLE.includes(kind) && h("p", {}, link(["what-if"], "What if it is scaled?", scaling)),
    findings.length > 0 && section("Findings", findingTable("findings", findings, links)),
    section("Use against requests", later(usage)),
    section("Pods", await podList({ workload: [kind, namespace, name] })),
    command(["simulate"]),
  ];
  return { title: `${kind} ${namespace}/${name}`, content };
}

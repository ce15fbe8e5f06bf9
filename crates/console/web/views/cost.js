// Who pays, where the bill is heading, and today's nodes beside the cheapest that are enough.

import { ask } from "../api.js";
import { bar, chart } from "../charts.js";
import { command, USUAL } from "../command.js";
import { controls, filterChoice, h, later, lead, list, note, reason, section, slot } from "../dom.js";
import { cores, counted, day, dollars, number, percent } from "../format.js";
import { link } from "../links.js";
import { longTable, table } from "../tables.js";

/** @import { Answers, Bill, Series, Trend } from "../types" */

const DAYS_FORECAST = 30;

/** @type {["namespace" | "pool", string][]} */
const GROUPINGS = [
  ["namespace", "Namespace"],
  ["pool", "Pool"],
];

/** @param {"namespace" | "pool"} by */
async function shares(by) {
  const { total, lines, priceSources } = (await ask("cost"))[by];
  const members = (/** @type {string} */ name) =>
    by === "pool" ? link(["cluster"], name, { group: by, find: name }) : link(["search"], name, { find: `${name}/` });
  const headings = [by === "pool" ? "Pool" : "Namespace", "A month", "Pods", "CPU", "Memory", "GPUs"];
  return [
    lead(`${dollars(total.perMonth)} a month`),
    note("Pending pods count on the nodes that they would get."),
    priceSources.estimate
      ? note(`The price of ${counted(priceSources.estimate, "node")} is an estimate. Give your own with --catalog.`)
      : "",
    longTable("cost", headings, lines, (line) => [
      line.name.startsWith("(") ? line.name : members(line.name),
      bar(line.perMonth / total.perMonth, dollars(line.perMonth)),
      number(line.pods),
      cores(line.cpuCores),
      `${number(line.memoryGib)} GiB`,
      number(line.gpus),
    ]),
    command(["cost", "--by", by], [...USUAL, "prices", "prometheus"]),
  ];
}

/** @param {Trend} trend */
function course({ days, total: { cost, forecast }, movers }) {
  const ahead = (/** @type {number | null} */ sum) =>
    Array(forecast ? DAYS_FORECAST : 0).fill(sum && sum / DAYS_FORECAST);
  /** @param {string} label @param {number} sum @param {Series["style"]} style @returns {Series} */
  const guess = (label, sum, style) => ({ label, values: [...cost.map(() => null), ...ahead(sum)], style });
  /** @type {Series[]} */
  const series = [{ label: "Measured", values: [...cost, ...ahead(null)], style: "measured" }];
  if (forecast) {
    series.push(guess("Expected, on average", forecast.expected, "advised"));
    series.push(guess("Low", forecast.low, "today"), guess("High", forecast.high, "today"));
  }
  const range =
    forecast && `${dollars(forecast.expected)}, likely from ${dollars(forecast.low)} to ${dollars(forecast.high)}`;
  const moved = movers.map(({ name, perDay }) => [name, `${perDay > 0 ? "+" : ""}${dollars(perDay)}`]);
  return [
    range ? lead(`The next ${DAYS_FORECAST} days: ${range}`) : note("There are too few days for a forecast."),
    chart(
      "Cost a day",
      series,
      [day(days[0] ?? ""), forecast ? `In ${DAYS_FORECAST} days` : day(days.at(-1) ?? "")],
      dollars,
    ),
    moved.length > 0 && table(["What moved it", "A day"], moved),
    command(["cost", "--since", "30d"], ["cluster"]),
  ];
}

/** @param {string} title @param {Bill} bill */
function nodesOf(title, { perMonth, nodes }) {
  const count = nodes.reduce((sum, { count }) => sum + count, 0);
  const rows = longTable("bill", ["Type", "Zone", "Nodes", "A month"], nodes, (own) => [
    [own.type, own.spot && " (spot)", note(own.pool)],
    own.zone,
    number(own.count),
    dollars(own.perMonth),
  ]);
  return h("div", {}, h("h3", {}, `${title}: ${counted(count, "node")}, ${dollars(perMonth)} a month`), rows);
}

/** @param {Answers["plan"]} answer */
function saving({ plan: { current, plan, saving, proof, kept, leftOut, assumptions, gaps }, isRightSized }) {
  const share = percent(saving.perMonth / current.perMonth);
  const outcome =
    saving.perMonth < 0
      ? `Room for everything costs ${dollars(-saving.perMonth)} more a month`
      : `It saves ${dollars(saving.perMonth)} a month (${share})`;
  const caveats = [
    gaps.length > 0 && "Some of the input could not be taken into account: see the warnings at the top.",
    proof.mostPending > 0 && `In the worst order, ${counted(proof.mostPending, "pod")} stayed Pending.`,
    proof.exposed.length > 0 && `Losing a node leaves ${counted(proof.exposed.length, "workload")} short.`,
    kept.length > 0 && `It could not replace ${counted(kept.length, "node")}.`,
    leftOut.length > 0 && `It leaves out ${counted(leftOut.length, "pod")} that no node would take.`,
    ...assumptions.map((text) => `It assumes that ${text}.`),
  ];
  return [
    lead(`${outcome}, ${isRightSized ? "with right-sized requests" : "with today's requests"}.`),
    h("div", { class: "pair" }, nodesOf("Today", current), nodesOf("Planned", plan)),
    note(`The proof placed ${counted(proof.pods, "pod")} in ${counted(proof.orders, "order")}.`),
    list(caveats.filter(Boolean)),
    isRightSized
      ? command(["optimize"], [...USUAL, "prices", "prometheus", "history"])
      : command(["optimize", "--keep-requests"], [...USUAL, "prices", "prometheus"]),
  ];
}

export async function costView() {
  const results = slot();
  const draw = () => void results.show(shares(grouping.value()));
  const grouping = filterChoice("By", "by", GROUPINGS, draw);
  draw();
  const content = [
    controls(grouping.element),
    results.element,
    section(
      "Trend and forecast",
      later(ask("trend").then(course, (error) => note(`There is no trend: ${reason(error)}`))),
    ),
    section("The plan", later(ask("plan").then(saving, (error) => note(`There is no plan: ${reason(error)}`)))),
  ];
  return { title: "Cost", content };
}

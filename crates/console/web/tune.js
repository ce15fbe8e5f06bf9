// Scheduler settings as controls, with what each change would do.

import { ask } from "./api.js";
import { bar, choice, failure, h, note, number, section, table } from "./dom.js";

/** @import { Controls, Summary } from "./types" */

/** @type {[string, string][]} */
const STRATEGIES = [
  ["LeastAllocated", "Spread (LeastAllocated)"],
  ["MostAllocated", "Pack (MostAllocated)"],
];

/** @param {Summary} before @param {Summary} after */
function comparison(before, after) {
  const row = (/** @type {string} */ title, /** @type {(summary: Summary) => number} */ read) => {
    const change = read(after) - read(before);
    return [
      title,
      number(read(before)),
      number(read(after)),
      change ? h("b", {}, `${change > 0 ? "+" : "−"}${number(Math.abs(change))}`) : "same",
    ];
  };
  const figures = [
    row("Nodes used", (summary) => summary.nodesUsed),
    row("Pods placed", (summary) => summary.scheduled),
    row("Pods Pending", (summary) => summary.pending),
    row("Pods evicted", (summary) => summary.evicted),
    row("CPU requested on used nodes, %", (summary) => summary.utilization.cpu),
    row("Memory requested on used nodes, %", (summary) => summary.utilization.memory),
  ];
  const most = Math.max(...[before, after].flatMap((summary) => Object.values(summary.zones).map((zone) => zone.pods)));
  const zones = Object.keys(before.zones).map((zone) => [
    zone || "(no zone)",
    ...[before, after]
      .map((summary) => summary.zones[zone]?.pods ?? 0)
      .map((pods) => [bar(pods / most), ` ${number(pods)}`]),
  ]);
  return [
    section("Outcome", table(["Measure", "Before", "After", "Change"], figures)),
    zones.length > 0 && section("Pods in each zone", table(["Zone", "Before", "After"], zones)),
  ];
}

/** @param {Controls} controls @param {() => void} changed */
function editor(controls, changed) {
  const weights = Object.entries(controls.weights).map(([plugin, weight]) => {
    const input = h("input", {
      type: "number",
      name: plugin,
      min: "0",
      max: "10000",
      value: `${weight}`,
      required: "",
    });
    input.addEventListener("input", () => {
      if (!input.reportValidity()) return;
      controls.weights[plugin] = input.valueAsNumber;
      changed();
    });
    return h("label", {}, plugin, input);
  });
  const zones = h("input", { type: "checkbox", name: "Zone recommendation" });
  zones.checked = controls.zoneRecommendation;
  zones.addEventListener("change", () => {
    controls.zoneRecommendation = zones.checked;
    changed();
  });
  const isUsual = STRATEGIES.some(([name]) => name === controls.strategy);
  const strategy = choice(
    "Strategy",
    isUsual ? STRATEGIES : [...STRATEGIES, [controls.strategy, controls.strategy]],
    controls.strategy,
    (name) => {
      controls.strategy = name;
      changed();
    },
  );
  return h(
    "div",
    {},
    strategy,
    h("label", {}, "Zone recommendation", zones),
    section("Weights", weights, note("0 takes a plugin out of scoring.")),
  );
}

export async function tuneView() {
  const profiles = await ask("controls");
  const trial = { controls: /** @type {Controls} */ (structuredClone(profiles[0])), afresh: false };
  const results = h("div", { "aria-live": "polite" });
  let underway = new AbortController();
  let file = "";

  async function simulate() {
    underway.abort();
    underway = new AbortController();
    const { signal } = underway;
    results.ariaBusy = "true";
    const content = await ask("tune", trial, signal).then((answer) => {
      URL.revokeObjectURL(file);
      file = URL.createObjectURL(new Blob([answer.file], { type: "application/yaml" }));
      const download = h(
        "a",
        { class: "button", href: file, download: "scheduler.yaml" },
        "Download this configuration",
      );
      return h("div", {}, ...comparison(answer.before, answer.after), download);
    }, failure);
    if (signal.aborted) return;
    results.replaceChildren(content);
    results.ariaBusy = "false";
  }

  const settings = h("div", {}, editor(trial.controls, simulate));
  const profile = choice(
    "Profile",
    profiles.map((one) => [one.profile, one.profile]),
    trial.controls.profile,
    (name) => {
      trial.controls = structuredClone(profiles.find((one) => one.profile === name) ?? trial.controls);
      settings.replaceChildren(editor(trial.controls, simulate));
      void simulate();
    },
  );
  const scope = choice(
    "Place",
    [
      ["pending", "The pending pods"],
      ["all", "All pods afresh"],
    ],
    "pending",
    (/** @type {string} */ which) => {
      trial.afresh = which === "all";
      void simulate();
    },
  );
  await simulate();
  const form = h("div", { class: "settings" }, profiles.length > 1 && profile, scope, settings);
  return h("div", {}, h("h1", {}, "Tune the scheduler"), h("div", { class: "split" }, form, results));
}

// Scheduler settings as controls, with what each change would do.

import { filter } from "../address.js";
import { ask } from "../api.js";
import { bar } from "../charts.js";
import { command } from "../command.js";
import { button, choice, failure, fill, filterChoice, h, note, section, slot } from "../dom.js";
import { number } from "../format.js";
import { figureTable, table } from "../tables.js";

/** @import { Controls, Summary } from "../types" */

/** @type {[string, string][]} */
const STRATEGIES = [
  ["LeastAllocated", "Spread (LeastAllocated)"],
  ["MostAllocated", "Pack (MostAllocated)"],
];

/** @type {[string, string][]} */
const SCOPES = [
  ["all", "All pods afresh"],
  ["pending", "Only the pending pods"],
];

/** The edits outlive a visit to another view, and a reload. They hold only for the configuration that they began from. */
const edits = {
  /** @param {Controls[]} original @returns {Controls[]} */
  of: (original) => JSON.parse(sessionStorage.getItem(JSON.stringify(original)) ?? JSON.stringify(original)),
  /** @param {Controls[]} original @param {Controls[]} edited */
  keep: (original, edited) => sessionStorage.setItem(JSON.stringify(original), JSON.stringify(edited)),
};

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
    ...[before, after].map((summary) => summary.zones[zone]?.pods ?? 0).map((pods) => bar(pods / most, number(pods))),
  ]);
  return [
    section("Outcome", figureTable(["Measure", "Before", "After", "Change"], figures)),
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
      if (input.validity.valid) controls.weights[plugin] = input.valueAsNumber;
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

/** @param {string} file */
function download(file) {
  const href = `data:application/yaml;charset=utf-8,${encodeURIComponent(file)}`;
  return h("a", { class: "primary", href, download: "scheduler.yaml" }, "Download this configuration");
}

export async function tuneView() {
  const original = await ask("controls");
  let profiles = edits.of(original);
  const [results, settings] = [slot(), h("div")];
  const scope = filterChoice("Place", "place", SCOPES, simulate);
  let previous = Promise.resolve();
  let trials = 0;

  /** One at a time, and only the last of those that wait, since each can take seconds. @param {boolean} afresh */
  async function preview(afresh) {
    const trial = ++trials;
    await previous;
    if (trial !== trials) return "";
    const { before, after, file } = await ask("tune", { profiles, afresh });
    const words = ["simulate", ...(afresh ? ["--afresh"] : []), "--compare", "scheduler.yaml"];
    return [comparison(before, after), h("p", {}, download(file)), command(words)];
  }

  function simulate() {
    edits.keep(original, profiles);
    // The file on offer must be the one that the screen shows.
    results.element.querySelector("[download]")?.remove();
    const invalid = settings.querySelector("input:invalid")?.getAttribute("name");
    const problem = invalid && failure(`the weight of ${invalid} must be a whole number from 0 to 10,000`);
    previous = results.show(problem || preview(scope.value() === "all"));
  }

  function edit() {
    const shown = profiles.find(({ profile }) => profile === filter("profile")) ?? profiles[0];
    fill(settings, shown && editor(shown, simulate));
    simulate();
  }

  const names = original.map(({ profile }) => /** @type {[string, string]} */ ([profile, profile]));
  const profile = filterChoice("Profile", "profile", names, edit);
  const reset = button("Undo all changes", () => {
    profiles = structuredClone(original);
    edit();
  });
  edit();
  const form = h("div", { class: "settings" }, names.length > 1 && profile.element, scope.element, settings, reset);
  return { title: "Tune the scheduler", content: h("div", { class: "split" }, form, results.element) };
}

// The frame: which view the address names, where it was scrolled to, and how fresh the data is.

import { currentPage, href } from "./address.js";
import { ask, takeToken } from "./api.js";
import { setFlags } from "./command.js";
import { button, failure, fill, h, list, reason } from "./dom.js";
import { counted } from "./format.js";
import { attentionView } from "./views/attention.js";
import { auditView } from "./views/audit.js";
import { costView } from "./views/cost.js";
import { groupView } from "./views/group.js";
import { nodeView } from "./views/node.js";
import { nodesView } from "./views/nodes.js";
import { podView } from "./views/pod.js";
import { podsView } from "./views/pods.js";
import { searchView } from "./views/search.js";
import { tuneView } from "./views/tune.js";
import { whatIfView } from "./views/what-if.js";
import { workloadView } from "./views/workload.js";
import { workloadsView } from "./views/workloads.js";

/** @import { Overview, View } from "./types" */

/** @type {Map<string, {tab: string, render: (...names: string[]) => Promise<View>}>} */
const VIEWS = new Map([
  ["attention", { tab: "attention", render: attentionView }],
  ["search", { tab: "", render: searchView }],
  ["pods", { tab: "pods", render: podsView }],
  ["pod", { tab: "pods", render: podView }],
  ["group", { tab: "pods", render: groupView }],
  ["workloads", { tab: "workloads", render: workloadsView }],
  ["workload", { tab: "workloads", render: workloadView }],
  ["cluster", { tab: "cluster", render: nodesView }],
  ["node", { tab: "cluster", render: nodeView }],
  ["cost", { tab: "cost", render: costView }],
  ["what-if", { tab: "what-if", render: whatIfView }],
  ["audit", { tab: "audit", render: auditView }],
  ["tune", { tab: "tune", render: tuneView }],
]);

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

const main = part("main");
const search = /** @type {HTMLInputElement} */ (part("#search"));
let visits = 0;
let ticker = 0;
let hasOverview = false;
let pageShown = "";

/** @returns {Promise<View>} */
async function render() {
  if (takeToken() || !hasOverview) showOverview(await ask("overview"));
  const [name, ...names] = currentPage();
  const view = VIEWS.get(name || "attention");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${view?.tab}` ? "page" : null;
  }
  if (!view) throw new Error("there is no such page");
  return view.render(...names);
}

async function show() {
  const visit = ++visits;
  const scrolledTo = history.state?.scrolledTo ?? 0;
  main.ariaBusy = "true";
  const { title, content } = await render().catch((error) => ({ title: "Not shown", content: failure(error) }));
  if (visit !== visits) return;
  document.title = `${title} · saihai`;
  fill(main, h("h1", {}, title), content);
  main.ariaBusy = null;
  pageShown = pageOfAddress();
  main.focus({ preventScroll: true });
  // Slow parts are still to come, so the page is made long enough for now.
  main.style.minHeight = scrolledTo ? `${scrolledTo + innerHeight - main.offsetTop}px` : "";
  scrollTo(0, scrolledTo);
}

const pageOfAddress = () => location.hash.split("?")[0] ?? "";

/** A scroll can end after the address has moved on, and must not count for the next page. */
function rememberScroll() {
  if (!main.ariaBusy && pageShown === pageOfAddress()) history.replaceState({ scrolledTo: scrollY }, "");
}

/** @param {string} why */
const failedRefresh = (why) => failure(`the refresh failed, so this is the old data: ${why}`);

/** @param {number} ageSeconds */
function freshness(ageSeconds) {
  const [age, readAt] = [h("span"), Date.now() - 1000 * ageSeconds];
  const tick = () => {
    const seconds = Math.round((Date.now() - readAt) / 1000);
    age.textContent = `Read ${seconds < 90 ? counted(seconds, "second") : counted(Math.round(seconds / 60), "minute")} ago`;
  };
  tick();
  clearInterval(ticker);
  ticker = setInterval(tick, 1000);
  const refresh = button("Refresh", async () => {
    refresh.disabled = true;
    fill(part("#trouble"), h("p", { role: "status" }, "Reading the cluster again. Until then, this is the old data."));
    try {
      showOverview(await ask("refresh"));
      await show();
    } catch (error) {
      fill(part("#trouble"), failedRefresh(reason(error)));
      refresh.disabled = false;
    }
  });
  return [age, refresh];
}

/** @param {Overview} overview */
function showOverview({ isLive, ageSeconds, refreshFailure, takenAt, release, namespace, warnings, hidden, flags }) {
  hasOverview = true;
  setFlags(flags);
  fill(
    part("#source"),
    h("span", {}, `By the rules of Kubernetes ${release}`),
    namespace && h("span", {}, `Namespace ${namespace}`),
    isLive ? freshness(ageSeconds) : h("span", {}, takenAt ? `Snapshot of ${takenAt}` : "Read from files"),
    warnings.length > 0 && h("details", {}, h("summary", {}, counted(warnings.length, "warning")), list(warnings)),
  );
  fill(
    part("#trouble"),
    refreshFailure && failedRefresh(refreshFailure),
    hidden.length > 0 && failure(`you may not read ${hidden.join(", ")}, so every view lacks them`),
  );
}

part("header form").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = href(["search"], { find: search.value });
  search.value = "";
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  search.focus();
});
history.scrollRestoration = "manual";
for (const event of ["scrollend", "click"]) addEventListener(event, rememberScroll);
addEventListener("hashchange", show);
await show();

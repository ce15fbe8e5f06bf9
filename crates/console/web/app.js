// The frame: which view the address names, and how fresh the data is.

import { ask } from "./api.js";
import { auditView } from "./audit.js";
import { clusterView, nodeView } from "./cluster.js";
import { counted, failure, h, note } from "./dom.js";
import { podsView, podView } from "./pods.js";
import { tuneView } from "./tune.js";

/** @type {Map<string, {tab: string, render: (...names: string[]) => Promise<HTMLElement>}>} */
const VIEWS = new Map([
  ["cluster", { tab: "cluster", render: clusterView }],
  ["node", { tab: "cluster", render: nodeView }],
  ["pods", { tab: "pods", render: podsView }],
  ["pod", { tab: "pods", render: podView }],
  ["audit", { tab: "audit", render: auditView }],
  ["tune", { tab: "tune", render: tuneView }],
]);

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

let visits = 0;
let ticker = 0;

async function show() {
  const visit = ++visits;
  const [, name = "cluster", ...names] = location.hash.split("/");
  const view = VIEWS.get(name);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${view?.tab}` ? "page" : null;
  }
  part("main").replaceChildren(note("Working…"));
  const render = async () => (view ? view.render(...names.map(decodeURIComponent)) : failure("there is no such page"));
  const content = await render().catch(failure);
  if (visit !== visits) return;
  part("main").replaceChildren(content);
  part("main").focus({ preventScroll: true });
}

/** @param {import("./types").Overview} overview */
function showOverview({ isLive, ageSeconds, release, warnings }) {
  part("#release").textContent = `Kubernetes ${release}`;
  const list = h(
    "ul",
    {},
    warnings.map((warning) => h("li", {}, warning)),
  );
  part("#warnings").replaceChildren(
    warnings.length ? h("details", {}, h("summary", {}, counted(warnings.length, "warning")), list) : "",
  );
  if (!isLive) return;
  const readAt = Date.now() - 1000 * ageSeconds;
  const age = h("span");
  const tick = () => {
    const seconds = Math.round((Date.now() - readAt) / 1000);
    age.textContent = `Read ${seconds < 90 ? counted(seconds, "second") : counted(Math.round(seconds / 60), "minute")} ago`;
  };
  tick();
  clearInterval(ticker);
  ticker = setInterval(tick, 1000);
  const button = h("button", { type: "button" }, "Refresh");
  button.addEventListener("click", async () => {
    button.disabled = true;
    await ask("refresh")
      .then(showOverview)
      .then(show, (error) => part("#warnings").replaceChildren(failure(error)));
    button.disabled = false;
  });
  part("#freshness").replaceChildren(age, button);
}

addEventListener("hashchange", show);
await show();
// The view has said so already if the binary can't be asked.
await ask("overview").then(showOverview, () => {});

// What one gang waits for, and what would let it start.

import { ask } from "../api.js";
import { command } from "../command.js";
import { lead, list, note, section } from "../dom.js";
import { number } from "../format.js";
import { nodeLink, podLink, prose } from "../links.js";
import { longTable, table } from "../tables.js";

/** @import { ExplainedGroup, Links } from "../types" */

/** @param {ExplainedGroup} group @param {string} namespace @param {Links} links */
function explanation({ summary, notes = [], fixes = [], causes = [], running = [], fitting = [] }, namespace, links) {
  const remedies = fixes.map(({ changes, moves = [] }) => [
    prose(changes.join(", and "), links),
    list(moves.map((move) => [podLink(move), " from ", nodeLink(move.from), " to ", nodeLink(move.to)])),
  ]);
  const members = (/** @type {string} */ title, /** @type {typeof running} */ pods) =>
    pods.length > 0 &&
    section(
      title,
      longTable("members", ["Pod", "Node"], pods, ({ name, node }) => [podLink({ namespace, name }), nodeLink(node)]),
    );
  const ruledOut = causes.map(({ cause, count }) => [prose(cause, links), number(count)]);
  return [
    lead("It ", prose(summary, links)),
    notes.map((text) => note(prose(text, links))),
    remedies.length > 0 && section("Any one of these lets it start", list(remedies)),
    members("On nodes", running),
    members("Would fit", fitting),
    ruledOut.length > 0 && section("Ruled out for the rest", table(["Cause", "Nodes"], ruledOut)),
  ];
}

export async function groupView(namespace = "", name = "") {
  const { groups, links } = await ask("group", { namespace, name });
  const content = groups.map((group) => explanation(group, namespace, links));
  return {
    title: `Gang ${namespace}/${name}`,
    content: [content, command(["explain", `${namespace}/podgroup/${name}`])],
  };
}

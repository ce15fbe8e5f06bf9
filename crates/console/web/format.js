// Numbers as people write them.

/** @import { Resource } from "./types" */

const PLAIN = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumFractionDigits: 0 });
const CENTS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });

/** @param {number} value */
export const number = (value) => PLAIN.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${number(count) === "1" ? "" : "s"}`;

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * (share || 0))}%`;

/** @param {number} value */
export const dollars = (value) => (Math.abs(value) < 100 ? CENTS : DOLLARS).format(value);

/** @param {number} value */
export const cores = (value) => (value > 0 && value < 1 ? `${Math.round(1000 * value)}m` : counted(value, "core"));

/** @param {number} value */
export const gibibytes = (value) => (value > 0 && value < 1 ? `${number(1024 * value)} MiB` : `${number(value)} GiB`);

/** @param {string} time */
export const day = (time) => time.slice(0, 10);

/** @type {Record<Resource, (value: number) => string>} */
export const AMOUNT = { cpu: cores, memory: gibibytes, gpu: (value) => counted(value, "card") };

/** @type {[Resource, string][]} */
export const RESOURCES = [
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["gpu", "GPU"],
];

/** A scheduler's message without its account of preemption and claims. @param {string | null} message */
export const briefly = (message) => (message ?? "").split(/ (?:no new claims to deallocate|preemption: )/)[0];

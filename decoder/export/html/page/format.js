// Figures, for people.

/** @typedef {{name: string, ns: number}} Unit */

const UNITS = [
  { name: "s", ns: 1e9 },
  { name: "ms", ns: 1e6 },
  { name: "µs", ns: 1e3 },
  { name: "ns", ns: 1 },
];

/**
 * The largest that is no longer.
 * @type {(ns: number) => Unit}
 */
export const unitFor = (ns) => UNITS.find((unit) => ns >= unit.ns) ?? UNITS[3];

/** @type {(value: number) => string} */
export const count = (value) => Math.round(value).toLocaleString("en-US");

/** @type {(value: number, noun: string) => string} */
export const countOf = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} ns */
export function duration(ns) {
  const unit = unitFor(ns * 1.0005);
  const value = ns / unit.ns;
  const digits = unit.ns === 1 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(digits)} ${unit.name}`;
}

/**
 * To the nanosecond.
 * @type {(ns: number, unit: Unit) => string}
 */
export const inUnit = (ns, unit) => String(Math.round(ns) / unit.ns);

/** @type {(share: number) => string} */
export const percent = (share) =>
  share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;

/** @type {(share: number) => string} */
export const signedPercent = (share) =>
  Math.abs(share) < 0.0005 ? "0.0%" : (share < 0 ? "−" : "+") + percent(Math.abs(share));

/**
 * Never rounded up to all.
 * @type {(share: number) => string}
 */
export const coveragePercent = (share) => percent(Math.floor(share * 1000 + 1e-9) / 1000);

/** @type {(unixNs: number) => string} */
export const timeOfDay = (unixNs) =>
  `${new Date(unixNs / 1e6).toISOString().slice(0, 19).replace("T", " ")} UTC`;

/**
 * Leaves out what is unknown.
 * @type {(...parts: unknown[]) => string}
 */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

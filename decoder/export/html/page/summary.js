// What a page opens on: the title, the findings and the coverage.

import { byId, make } from "./elements.js";
import { count, countOf, coveragePercent, dotted, duration, percent, timeOfDay } from "./format.js";

/** @typedef {import("./data.js").AboutCapture} AboutCapture */
/** @typedef {import("./data.js").AboutComparison} AboutComparison */

/** @type {(figure: string, text: string, className?: string) => HTMLElement} */
const lead = (figure, text, className = "") =>
  make("p", "lead", ...(figure ? [make("b", className, figure)] : []), make("span", "", text));

/** @type {(id: string, className: string, texts: unknown[]) => void} */
function addLines(id, className, texts) {
  for (const text of texts) if (text) byId(id).append(make("p", className, String(text)));
}

/** @type {(title: string, facts: string) => void} */
function setTitle(title, facts) {
  document.title = `${title} – virt-trace`;
  byId("title").textContent = title;
  byId("facts").textContent = facts;
}

/** @param {AboutCapture} about */
function showCaptureTitle(about) {
  const { since_ns: since = 0, window_ns: window = 0, until_ns: until = window } = about;
  const part = until - since < window ? `${duration(since)} to ${duration(until)} of ` : "";
  const facts = dotted(
    window && part + duration(window),
    about.begin_unix_ns && timeOfDay(about.begin_unix_ns),
    countOf(about.vcpus.split(",").filter(Boolean).length, "vCPU"),
    about.scope && `scope ${about.scope}`,
    about.process && `process ${about.process}`,
    about.only_function && `only ${about.only_function}`,
    about.vm_uuid,
    about.host && `on ${about.host}`,
    about.user && `by ${about.user}`,
    about.reason && `“${about.reason}”`,
  );
  setTitle(about.vm_name ?? "Imported trace", facts);
}

/** @type {(about: AboutCapture, busiest: string) => void} */
function showFindings(about, busiest) {
  const { findings, not_seen: notSeen = [], trigger, fired, estimated } = about;
  const subject = about.rate_hz ? "Samples have" : "A period has";
  const card = byId("findings");
  for (const { share, summary } of findings ?? [])
    card.append(lead(`${Math.round(100 * share)}%`, summary, "bad"));
  if (estimated && !findings)
    card.append(lead("", `${subject} none. They come from “virt-trace why”.`));
  else if (!findings) card.append(lead("", "None can be made: there are no events of the host."));
  else if (!findings.length)
    card.append(lead("", "No finding: nothing that the host can see holds this VM back."));
  addLines("findings", "", [trigger && fired && `Taken when “${trigger}”: ${fired}`, busiest]);
  if (!notSeen.length) return;
  const list = make("ul", "", ...notSeen.map((text) => make("li", "", text)));
  card.append(make("details", "quiet", make("summary", "", `Not seen (${notSeen.length})`), list));
}

/** @param {AboutCapture} about */
function coverageLead({ coverage, no_flow: noFlow, estimated, rate_hz: rate, samples }) {
  if (noFlow && !rate) return lead("", `No flow, and so no calls: ${noFlow}`);
  if (coverage === undefined) return lead("", "Unknown: there are gaps whose length is not known.");
  const isShort = coverage < 0.99 && (!estimated || Boolean(rate));
  const text = `of the time was ${samples === undefined ? "traced" : "sampled"}.`;
  return lead(coveragePercent(coverage), text, isShort ? "bad" : "");
}

/** @param {AboutCapture} about */
function describeScaling({ estimated, windows = 0, rounds = 0, samples = 0, rate_hz: rate }) {
  if (rate) return `All figures are estimates, from ${countOf(samples, "sample")} at ${rate} Hz.`;
  if (!estimated) return windows && "This is a round of profiling. Its figures are not scaled up.";
  const parts = samples ? countOf(samples, "sample") : countOf(windows, "window");
  const source = `${parts} in ${countOf(rounds, "round")}`;
  return `All figures are estimates, scaled up from ${source}.`;
}

/** @param {AboutCapture} about */
function showCoverage(about) {
  const { instructions, decode_errors: errors, events_coverage: watched, gaps } = about;
  byId("coverage").append(coverageLead(about));
  addLines("coverage", "", [
    dotted(
      instructions !== undefined && countOf(instructions, "instruction"),
      errors !== undefined && countOf(errors, "decode error"),
      watched !== undefined && `The host's events cover ${coveragePercent(watched)} of the time`,
      !about.no_flow && !gaps.length && "no gaps",
    ),
    ...gaps.map((it) =>
      dotted(`${countOf(it.count, "gap")}: ${it.cause}`, it.ns && duration(it.ns)),
    ),
    describeScaling(about),
  ]);
  const unshown = about.n_warnings - about.warnings.length;
  addLines("coverage", "bad", [
    about.ended && `The window ended early: ${about.ended}`,
    about.is_cut && "The tree of calls grew too large, so some frames lack their callers.",
    ...about.warnings.map((text) => `Warning: ${text}`),
    unshown && `And ${count(unshown)} more warnings.`,
  ]);
  addLines("coverage", "quiet", [about.for_tenant && "The host and other VMs are not named."]);
}

/** @type {(about: AboutCapture, busiest: string) => void} */
export function showCaptureSummary(about, busiest) {
  showCaptureTitle(about);
  showFindings(about, busiest);
  showCoverage(about);
}

/** @type {(side: import("./data.js").Side) => string} */
const describeSide = (side) =>
  dotted(
    side.source !== side.vm && side.source,
    side.vm,
    side.host && `on ${side.host}`,
    side.window_ns && duration(side.window_ns),
    side.start_unix_ns && timeOfDay(side.start_unix_ns),
    side.instructions === null
      ? countOf(side.samples ?? 0, "sample")
      : `${side.estimated ? "about " : ""}${countOf(side.instructions, "instruction")}`,
    side.coverage !== null && `coverage ${coveragePercent(side.coverage)}`,
    side.gap_count && countOf(side.gap_count, "gap"),
  );

/** @type {(about: AboutComparison, change: string) => void} */
export function showComparisonSummary(about, change) {
  const { a, b } = about;
  const [first, second] = a.vm !== b.vm ? [a.vm, b.vm] : [a.source, b.source];
  const names = first && second && first !== second ? `${first} → ${second}` : (a.vm ?? "A → B");
  setTitle(names, `A comparison of A and B, by ${about.weight}`);
  byId("findings").append(make("p", "lead", make("strong", "", about.finding)));
  addLines("findings", "", [change && `The change is ${change} of all of A's ${about.weight}.`]);
  addLines(
    "findings",
    "bad",
    about.warnings.map((text) => `Warning: ${text}`),
  );
  byId("coverage").append(
    make("p", "", make("b", "", "A "), describeSide(a)),
    make("p", "", make("b", "", "B "), describeSide(b)),
  );
}

/** @type {(name: string, place: string, share: number, weight: string) => string} */
export const describeBusiest = (name, place, share, weight) =>
  `Busiest function: ${name} in ${place}, with ${percent(share)} of the ${weight}.`;

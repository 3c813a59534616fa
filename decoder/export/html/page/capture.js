// The page of a capture or of a period, which has no timeline.
// The flame graph and the table follow the range that is selected.

import { Calls, MAX_LEVELS } from "./calls.js";
import { colourOf, kernelColour, programSwatch } from "./colours.js";
import { FOLDED, unpack } from "./data.js";
import { byId, control, setLegend } from "./elements.js";
import { Flame } from "./flame.js";
import { count, countOf, dotted, duration, inUnit, percent, unitFor } from "./format.js";
import { Strip, USES } from "./strips.js";
import { describeBusiest, showCaptureSummary } from "./summary.js";
import { Table } from "./table.js";
import { Timeline } from "./timeline.js";

/** @typedef {import("./data.js").CaptureData} CaptureData */
/** @typedef {import("./data.js").Name} Name */
/** @typedef {import("./strips.js").Span} Span */
/** @typedef {import("./tree.js").Tree} Tree */
/** @typedef {import("./tree.js").Costs} Costs */
/** @typedef {import("./timeline.js").Vcpu} Vcpu */

/**
 * @typedef {object} Row
 * @property {Name} name
 * @property {Name} process
 * @property {number} calls
 * @property {number} instructions
 * @property {number} time
 * @property {number} [total]
 * @property {number} [wall]
 * @property {number} [longest]
 */

/** A shorter range would move too much if it were rounded to buckets. */
const MIN_ROUNDED_BUCKETS = 4;

/**
 * As put_row() in capture.c writes them.
 * @type {(numbers: Float64Array, names: Name[]) => Row[]}
 */
const readRows = (numbers, names) =>
  Array.from({ length: numbers.length / 8 }, (_, index) => {
    const [name, process, calls, instructions, time, total, wall, longest] = numbers.subarray(
      8 * index,
    );
    const own = { name: names[name], process: names[process], calls, instructions, time };
    return name === FOLDED ? own : { ...own, total, wall, longest };
  });

/**
 * Each function's own costs in each process.
 * @type {(tree: Tree, costs: Costs) => Row[]}
 */
function sumRows(tree, { calls, instructions, time }) {
  return [...tree.children(0)].flatMap((top) => {
    /** @type {Map<Name, Row>} */
    const rows = new Map();
    const process = tree.names[top];
    for (let node = top; node < top + tree.extents[top]; node++) {
      if (!calls[node] && !instructions[node] && !time[node]) continue;
      const name = tree.names[node];
      const row = rows.get(name) ?? { name, process, calls: 0, instructions: 0, time: 0 };
      row.calls += calls[node];
      row.instructions += instructions[node];
      row.time += time[node];
      rows.set(name, row);
    }
    return [...rows.values()];
  });
}

/** @type {(data: CaptureData, tree: Tree) => Promise<Vcpu[]>} */
function readVcpus(data, tree) {
  const [start = 0] = data.edges_ns;
  const cut = tree.cutAt(MAX_LEVELS);
  return Promise.all(
    data.vcpus.map(async (it) => ({
      vcpu: it.vcpu,
      uses: new Strip(await unpack(it.uses), data.states, start),
      gaps: new Strip(await unpack(it.gaps), data.states, start),
      calls: new Calls(tree, await unpack(it.samples), cut, { start, step: data.sample_ns }),
    })),
  );
}

export class CapturePage {
  /** @type {Table<Row>} */
  table = new Table();
  /**
   * All if null.
   * @type {Span | null}
   */
  range = null;
  /**
   * Of a range that is not made of buckets.
   * @type {number | null}
   */
  sampleCount = null;

  /** @type {(data: CaptureData, tree: Tree, names: Name[]) => Promise<CapturePage>} */
  static async open(data, tree, names) {
    const rows = readRows(await unpack(data.rows), names);
    return new CapturePage(data, tree, rows, await readVcpus(data, tree));
  }

  /**
   * @param {CaptureData} data
   * @param {Tree} tree
   * @param {Row[]} rows
   * @param {Vcpu[]} vcpus
   */
  constructor(data, tree, rows, vcpus) {
    this.data = data;
    this.tree = tree;
    this.rows = rows;
    this.vcpus = vcpus;
    this.isTimed = data.edges_ns.length > 0;
    this.isSampled = Boolean(data.about.rate_hz);
    this.hasTimeline = this.isTimed && !data.about.estimated;
    this.whole = { from: data.edges_ns[0], to: data.edges_ns.at(-1) ?? 0 };
    this.unit = unitFor(this.whole.to / 10);
    this.own = this.totals = tree.noCosts();
    this.flame = new Flame(
      tree,
      (node) => colourOf(tree.names[node]),
      (node) => this.describe(node),
    );
    this.timeline = this.hasTimeline
      ? new Timeline(vcpus, this.whole, (it) => this.choose(this.round(it)))
      : null;
    this.table.sortedBy = this.isTimed ? "Self" : "Instructions";
    this.setUpTools();
    if (this.hasTimeline) this.setUpNotes();
    this.select(null);
    showCaptureSummary(data.about, this.busiest());
  }

  setUpTools() {
    const width = control("width");
    if (!this.isSampled) width.append(new Option("instructions"));
    if (this.isTimed) width.append(new Option("time"));
    width.onchange = () => {
      this.data.about.weight = width.value === "time" ? "time" : "instructions";
      this.showFlame();
    };
    byId("unit").textContent = this.unit.name;
    byId("clear-range").onclick = () => this.select(null);
    byId("from").onchange = byId("to").onchange = () => {
      const [from, to] = ["from", "to"].map((id) => control(id).valueAsNumber * this.unit.ns);
      this.choose({ from, to: to > from ? to : this.whole.to });
    };
    for (const id of ["timeline", "range-tools"]) byId(id).hidden = !this.hasTimeline;
    for (const part of [
      byId("graph"),
      byId("functions"),
      byId("search-tools"),
      width.parentElement,
    ])
      if (part) part.hidden = !this.rows.length;
    byId("tools").style.display = this.hasTimeline || this.rows.length ? "" : "none";
  }

  setUpNotes() {
    const { states, sample_ns: sampleNs, grain_ns: grainNs } = this.data;
    const kinds = [...USES, "gap"].filter((kind) => states.some((state) => state[0] === kind));
    setLegend(
      "timeline-legend",
      kinds.map((kind) => [kind, `var(--${kind})`]),
    );
    byId("timeline-note").textContent = [
      "Drag to select. Ctrl and the wheel zoom; Shift and the wheel move.",
      this.rows.length ? `Stacks are sampled every ${duration(Math.max(sampleNs, 1))}.` : "",
      kinds.length && grainNs > 1 ? `States are placed to about ${duration(grainNs)}.` : "",
    ].join(" ");
  }

  busiest() {
    const weight = this.totals.time[0] ? "time" : "instructions";
    const [row] = this.rows;
    if (!row?.[weight] || row.total === undefined) return "";
    const share = row[weight] / this.totals[weight][0];
    const what = weight === "time" ? "running time" : weight;
    return describeBusiest(row.name.text, row.process.text, share, what);
  }

  /**
   * To buckets; or if it is short, to a few digits.
   * @param {Span} span
   */
  round(span) {
    const length = span.to - span.from;
    const step = 10 ** Math.floor(Math.log10(Math.max(length / 30, 1)));
    const [from, to] = [span.from, span.to].map((ns) =>
      length < MIN_ROUNDED_BUCKETS * this.data.bucket_ns
        ? Math.round(ns / step) * step
        : this.data.edges_ns.reduce((a, b) => (Math.abs(b - ns) < Math.abs(a - ns) ? b : a)),
    );
    return { from, to };
  }

  /**
   * Takes what the user has asked for.
   * @param {Span} span
   */
  choose(span) {
    const { whole } = this;
    const [from, to] = [span.from, span.to].map((ns) =>
      Math.min(Math.max(Math.round(ns || 0), whole.from), whole.to),
    );
    this.select(from < to && to - from < whole.to - whole.from ? { from, to } : null);
  }

  /** @param {Span} range */
  sample(range) {
    const costs = this.tree.noCosts();
    this.sampleCount = 0;
    for (const { calls } of this.vcpus)
      for (const node of calls.within(range).filter(Boolean)) {
        costs.time[node] += this.data.sample_ns;
        this.sampleCount++;
      }
    return costs;
  }

  /** @param {Span | null} range */
  select(range) {
    const { tree } = this;
    const edges = this.data.edges_ns;
    const [first, end] = range
      ? [edges.indexOf(range.from), edges.indexOf(range.to)]
      : [0, Infinity];
    this.range = range;
    this.sampleCount = null;
    this.own = range && (first < 0 || end < 0) ? this.sample(range) : tree.costs(first, end);
    this.totals = {
      calls: this.own.calls,
      instructions: tree.totals(this.own.instructions),
      time: tree.totals(this.own.time),
    };
    if (this.timeline) {
      control("from").value = inUnit((range ?? this.whole).from, this.unit);
      control("to").value = inUnit((range ?? this.whole).to, this.unit);
      control("clear-range").disabled = !range;
      this.timeline.select(range);
    }
    this.showFlame();
    this.showTable();
  }

  get isExact() {
    return this.sampleCount === null && !this.isSampled;
  }

  get weight() {
    return !this.isTimed ? "instructions" : this.isExact ? this.data.about.weight : "time";
  }

  /** @param {number} node */
  describe(node) {
    const { own, totals } = this;
    /** @type {(key: keyof Costs, format: (value: number) => string, noun: string) => string} */
    const line = (key, format, noun) =>
      `${format(totals[key][node])} ${noun} (${percent(totals[key][node] / totals[key][0] || 0)})` +
      (own[key][node] ? `, ${format(own[key][node])} in itself` : "");
    return [
      dotted(this.tree.names[node].module, own.calls[node] && countOf(own.calls[node], "call")),
      this.isExact ? line("instructions", count, "instructions") : "",
      this.isTimed ? line("time", duration, this.isExact ? "running" : "running, by samples") : "",
    ];
  }

  describeRange() {
    const { range, unit, totals } = this;
    const place = range
      ? `From ${inUnit(range.from, unit)} to ${inUnit(range.to, unit)} ${unit.name}`
      : "In all";
    const running = this.isTimed ? ` in ${duration(totals.time[0])} of running` : "";
    if (!totals[this.weight][0]) return `${place}: no guest code was seen.`;
    if (this.isSampled) return `${place}: about ${duration(totals.time[0])} of running.`;
    return this.sampleCount === null
      ? `${place}: ${countOf(totals.instructions[0], "instruction")}${running}.`
      : `${place}: an estimate from ${countOf(this.sampleCount, "sample")}. Steps of ` +
          `${duration(this.data.bucket_ns)} have exact counts.`;
  }

  showFlame() {
    const folded = this.data.n_folded;
    control("width").value = this.weight;
    control("width").disabled = !this.isExact;
    byId("flame-note").textContent =
      `${this.describeRange()} Click a frame to zoom.` +
      (folded ? ` [folded] stands for the ${count(folded)} smallest paths.` : "");
    this.flame.show(this.totals[this.weight]);
    this.showMatches();
  }

  showMatches() {
    const totals = this.totals[this.weight];
    const share = percent(this.tree.matched(totals) / totals[0] || 0);
    byId("matches").textContent = control("search").value && `${share} of the ${this.weight}`;
  }

  showTable() {
    const { isTimed, isExact, range } = this;
    const hasWall = isTimed && !range && !this.isSampled;
    const weight = isTimed ? "time" : "instructions";
    /** @type {[boolean, string, (row: Row) => number, (value: number) => string, string][]} */
    const figures = [
      [true, "Share", (it) => it[weight] / this.totals[weight][0], percent, `Of all ${weight}`],
      [isTimed, "Self", (it) => it.time, duration, "Running in the function itself"],
      [isExact, "Instructions", (it) => it.instructions, count, "Of the function itself"],
      [isExact, "Calls", (it) => it.calls, count, "How often it was entered"],
      [isTimed && !range, "Total", (it) => it.total ?? NaN, duration, "With all beneath it"],
      [hasWall, "Wall", (it) => it.wall ?? NaN, duration, "With the time away too"],
      [hasWall, "Longest", (it) => it.longest ?? NaN, duration, "One call's wall time"],
    ];
    const columns = figures
      .filter(([isShown]) => isShown)
      .map(([, title, value, format, hint]) => ({ title, value, format, hint }));
    this.table.show(
      [...columns, { title: "Process", value: (row) => row.process.text }],
      range ? sumRows(this.tree, this.own).sort((a, b) => b.time - a.time) : this.rows,
      range ? this.describeRange() : "",
    );
  }

  draw() {
    setLegend("flame-legend", [
      ["programs and libraries", programSwatch()],
      ["kernel", kernelColour()],
    ]);
    this.timeline?.draw();
    this.flame.draw();
    this.table.draw();
    this.showMatches();
  }
}

// The page of a comparison. Each side's costs are in a bucket of the tree.

import { matchColour, plainColour, shade } from "./colours.js";
import { byId, control, setLegend } from "./elements.js";
import { Flame } from "./flame.js";
import { count, duration, percent, signedPercent } from "./format.js";
import { showComparisonSummary } from "./summary.js";
import { Table } from "./table.js";

/** @typedef {import("./data.js").Name} Name */

/**
 * @typedef {object} Change
 * @property {Name} name
 * @property {boolean} isMarked
 * @property {number} change
 * @property {number} noise
 * @property {{share: number, perCall: number}[]} sides
 */

/** @type {(change: number, strength: number) => string} */
const changeColour = (change, strength) =>
  shade(change > 0 ? 5 : 212, 20 + 75 * strength, 0.15 + 0.85 * strength);

/** Of a change that could be noise, at most. */
const FAINT = 0.25;

/**
 * As fill() in comparison.c writes it.
 * @type {(row: number[], names: Name[]) => Change}
 */
function readChange([name, isMarked, change, noise, ...figures], names) {
  const sides = [0, 3].map((at) => {
    const [share, calls, cost] = figures.slice(at);
    return { share, perCall: calls ? cost / calls : NaN };
  });
  return { name: names[name], isMarked: Boolean(isMarked), change, noise: noise ?? NaN, sides };
}

export class ComparisonPage {
  /** @type {Table<Change>} */
  table = new Table();

  /**
   * @param {import("./data.js").ComparisonData} data
   * @param {import("./tree.js").Tree} tree
   * @param {Name[]} names
   */
  constructor(data, tree, names) {
    const changes = data.changes.map((row) => readChange(row, names));
    const costs = [0, 1].map((side) => tree.costs(side, side + 1)[data.about.weight]);
    this.data = data;
    this.tree = tree;
    this.format = data.about.weight === "time" ? duration : count;
    this.marked = new Set(changes.filter((it) => it.isMarked).map((it) => it.name));
    this.sums = costs.map((own) => tree.totals(own));
    /** Both as shares of all of A, for the same work. */
    this.own = costs.map((own, side) =>
      own.map((cost) => cost / (this.sums[side][0] || 1) / (side ? data.work : 1)),
    );
    this.totals = this.own.map((own) => tree.totals(own));
    this.flame = new Flame(
      tree,
      (node) => this.colour(node),
      (node) => this.describe(node),
    );
    for (const id of ["timeline", "range-tools"]) byId(id).hidden = true;
    showComparisonSummary(data.about, changes[0]?.isMarked ? signedPercent(changes[0].change) : "");
    this.setUpFlame();
    this.showTable(changes);
  }

  setUpFlame() {
    const [a, b] = this.own;
    const larger = this.tree.totals(a.map((share, node) => Math.max(share, b[node])));
    const widths = [...this.totals, larger];
    const width = control("width");
    width.append(
      new Option("the larger of A and B", "2"),
      new Option("A", "0"),
      new Option("B", "1"),
    );
    width.onchange = () => this.flame.show(widths[Number(width.value)]);
    byId("flame-note").textContent =
      "A frame's colour is the change in its own cost, for the same work. Click a frame to zoom." +
      (this.data.n_folded
        ? ` [folded] stands for the ${count(this.data.n_folded)} smallest paths.`
        : "");
    this.flame.show(larger);
  }

  /** @param {number} node */
  colour(node) {
    const name = this.tree.names[node];
    const [a, b] = this.own.map((own) => own[node]);
    const size = Math.abs(b - a) / Math.max(this.totals[0][node], this.totals[1][node]);
    if (name.isMatch) return matchColour();
    if (this.marked.has(name) && a !== b)
      return changeColour(b - a, 0.55 + 0.45 * Math.min(1, (2 * Math.abs(b - a)) / Math.max(a, b)));
    return size > 0.1 ? changeColour(b - a, FAINT * size) : plainColour();
  }

  /** @param {number} node */
  describe(node) {
    const name = this.tree.names[node];
    const [own, total] = [this.own, this.totals].map(([a, b]) => signedPercent(b[node] - a[node]));
    const noun = this.data.about.weight === "time" ? "running" : "instructions";
    const sides = this.sums.map(
      (sums, side) =>
        `${"AB"[side]}: ${this.format(sums[node])} ${noun} (${percent(sums[node] / sums[0] || 0)})`,
    );
    return [
      name.module,
      ...sides,
      `Change: ${own} in itself, ${total} with all beneath it, of all of A`,
      this.marked.has(name) ? "This function's change exceeds the noise." : "",
    ];
  }

  /** @param {Change[]} changes */
  showTable(changes) {
    const { format } = this;
    const unshown = this.data.n_changes - changes.length;
    this.table.show(
      [
        {
          title: "Change",
          hint: "B's cost less A's, for the same work, in percent of all of A",
          value: (it) => it.change,
          format: signedPercent,
        },
        {
          title: "Noise",
          hint: "How large a change chance could make",
          value: (it) => it.noise,
          format: percent,
        },
        { title: "In A", value: (it) => it.sides[0].share, format: percent },
        { title: "In B", value: (it) => it.sides[1].share, format: percent },
        { title: "A per call", value: (it) => it.sides[0].perCall, format },
        { title: "B per call", value: (it) => it.sides[1].perCall, format },
      ],
      changes,
      `Changes in bold exceed the noise.${unshown ? ` The ${count(unshown)} smallest are left out.` : ""}`,
    );
  }

  draw() {
    const [a, b] = this.sums.map((sums) => percent(this.tree.matched(sums) / sums[0] || 0));
    byId("matches").textContent = control("search").value && `${a} of A, ${b} of B`;
    setLegend("flame-legend", [
      ["more in B", changeColour(1, 0.9)],
      ["less in B", changeColour(-1, 0.9)],
      ["too small, or within the noise", plainColour()],
    ]);
    this.flame.draw();
    this.table.draw();
  }
}

// The flame graph. A tree can be far too large and deep for the library, so it gets only the frames
// that can be seen at the present zoom.

import { byId, control, hideTip, showTip } from "./elements.js";

/** @typedef {import("./tree.js").Tree} Tree */

const FRAME_HEIGHT = 18;
const MIN_FRAME_WIDTH = 1.5;
const MAX_FRAMES = 5000;
const MAX_CALLERS = 40;
const MAX_CALLEES = 100;

export class Flame {
  /** The node that fills the width. */
  focus = 0;
  isPlanted = false;

  /**
   * @param {Tree} tree
   * @param {(node: number) => string} colour
   * @param {(node: number) => string[]} describe
   */
  constructor(tree, colour, describe) {
    this.tree = tree;
    this.totals = new Float64Array(tree.size);
    const tip = Object.assign(() => {}, {
      /** @type {(event: MouseEvent, frame: {data: Frame}) => void} */
      show: (event, { data }) => showTip(event, [data.name, ...describe(data.node)]),
      hide: hideTip,
    });
    this.chart = flamegraph
      .default()
      .inverted(true)
      .cellHeight(FRAME_HEIGHT)
      .transitionDuration(0)
      .tooltip(tip)
      .setColorMapper(({ data }) => colour(data.node))
      .onClick(({ data }) => this.zoom(data.node));
    byId("reset-zoom").onclick = () => this.zoom(0);
  }

  /** @param {number} node */
  zoom(node) {
    this.focus = node;
    this.draw();
  }

  /** @param {Float64Array} totals each node's, with all beneath it */
  show(totals) {
    this.totals = totals;
    while (this.focus && !totals[this.focus]) this.focus = this.tree.parents[this.focus];
    this.draw();
  }

  /** @type {(node: number, children?: Frame[]) => Frame} */
  frame(node, children = []) {
    const { text } = this.tree.names[node];
    return { name: text, value: this.totals[node], children, fade: children.length > 0, node };
  }

  /**
   * By name, so that a frame keeps its place as the range changes.
   * @param {Frame} top
   */
  addCallees(top) {
    const least = (top.value * MIN_FRAME_WIDTH) / byId("flame").clientWidth;
    let levels = 0;
    for (let level = [top], frames = 0; level.length; levels++) {
      frames += level.length;
      if (frames > MAX_FRAMES || levels === MAX_CALLEES) return levels + 1;
      for (const frame of level)
        frame.children = [...this.tree.children(frame.node)]
          .filter((node) => this.totals[node] > least)
          .map((node) => this.frame(node))
          .sort((a, b) => (a.name < b.name ? -1 : Number(a.name > b.name)));
      level = level.flatMap((frame) => frame.children);
    }
    return levels;
  }

  draw() {
    const box = byId("flame");
    control("reset-zoom").disabled = !this.focus;
    box.hidden = !this.totals[0];
    if (box.hidden) return;

    let root = this.frame(this.focus);
    let levels = this.addCallees(root);
    for (let callers = 1; root.node; callers++, levels++)
      root = this.frame(callers < MAX_CALLERS ? this.tree.parents[root.node] : 0, [root]);
    this.chart.width(box.clientWidth).height(levels * FRAME_HEIGHT);
    if (this.isPlanted) this.chart.update(root);
    else d3.select(box).datum(root).call(this.chart);
    this.isPlanted = true;
    box.querySelector("svg")?.setAttribute("height", String(levels * FRAME_HEIGHT));
  }
}

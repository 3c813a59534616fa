// The calls beneath a vCPU, from samples of its stack.

import { colourOf, themed } from "./colours.js";
import { penFor, shorten } from "./elements.js";
import { columnOf } from "./strips.js";

/** @typedef {import("./strips.js").Span} Span */
/** @typedef {import("./tree.js").Tree} Tree */

/**
 * A frame on the canvas. A faint one had less than half of its columns' time.
 * @typedef {{node: number, isFaint: boolean, left: number, right: number}} Box
 */

export const MAX_LEVELS = 120;
const LEVEL_HEIGHT = 15;
const COLUMN_WIDTH = 2;
const MAX_BRIDGE_WIDTH = 8;
const SAMPLES_IN_COLUMN = 48;

export class Calls {
  /**
   * For each level.
   * @type {Box[][]}
   */
  boxes = [];

  /**
   * @param {Tree} tree
   * @param {Float64Array} samples the node at each, or 0
   * @param {Uint32Array} cut the tree's nodes, cut at MAX_LEVELS
   * @param {{start: number, step: number}} times of the samples
   */
  constructor(tree, samples, cut, times) {
    this.tree = tree;
    this.samples = samples;
    this.cut = cut;
    this.times = times;
    this.depth = samples.reduce((most, node) => Math.max(most, tree.depths[cut[node]]), 0);
  }

  /**
   * The samples that were taken in it.
   * @param {Span} span
   */
  within({ from, to }) {
    const { start, step } = this.times;
    return this.samples.subarray(Math.ceil((from - start) / step), Math.ceil((to - start) / step));
  }

  /**
   * Some of those, or else the one before; sorted, and without the empty ones.
   * @param {Span} span
   */
  pick(span) {
    const all = this.within(span);
    const before = this.samples[Math.floor((span.from - this.times.start) / this.times.step)];
    const count = Math.min(all.length, SAMPLES_IN_COLUMN);
    const some = Array.from({ length: count }, (_, i) => all[Math.floor((i * all.length) / count)]);
    return (count ? some : [before]).filter(Boolean).sort((a, b) => a - b);
  }

  /**
   * In the order of the tree, a frame with most of a column's samples has the middle one. A frame
   * goes on across a short stay outside the guest, which the strip above it shows.
   * @type {(view: Span, width: number, levels: number) => void}
   */
  layOut(view, width, levels) {
    const { depths, parents, extents } = this.tree;
    const columns = Math.ceil(width / COLUMN_WIDTH);
    this.boxes = Array.from({ length: levels }, () => []);
    for (let column = 0, reached = 0; column < columns; column++) {
      const nodes = this.pick(columnOf(view, columns, column));
      const [left, right] = [column, column + 1].map((it) => Math.round((it * width) / columns));
      if (!nodes.length) continue;
      for (let node = this.cut[nodes[nodes.length >> 1]]; node; node = parents[node]) {
        if (depths[node] > levels) continue;
        const inside = nodes.filter((it) => it >= node && it < node + extents[node]).length;
        const isFaint = 2 * inside < nodes.length;
        const row = this.boxes[depths[node] - 1];
        const last = row.at(-1);
        const goesOn = last?.right === reached && left - reached <= MAX_BRIDGE_WIDTH;
        if (goesOn && last.node === node && last.isFaint === isFaint) last.right = right;
        else row.push({ node, isFaint, left, right });
      }
      reached = right;
    }
  }

  /** @type {(canvas: HTMLCanvasElement, view: Span, levels: number) => void} */
  draw(canvas, view, levels) {
    const pen = penFor(canvas, levels * LEVEL_HEIGHT);
    const textColour = themed("text");
    this.layOut(view, canvas.clientWidth, levels);
    this.boxes.forEach((row, level) => {
      for (const { node, isFaint, left, right } of row) {
        const name = this.tree.names[node];
        const top = level * LEVEL_HEIGHT;
        const width = right - left - (right - left > 4 ? 0.5 : 0);
        pen.globalAlpha = isFaint && !name.isMatch ? 0.35 : 1;
        pen.fillStyle = colourOf(name);
        pen.fillRect(left, top, width, LEVEL_HEIGHT - 1);
        if (width < 32) continue;
        pen.fillStyle = textColour;
        pen.fillText(shorten(pen, name.text, width - 6), left + 3, top + LEVEL_HEIGHT / 2);
      }
    });
  }

  /** @type {(x: number, y: number) => Box | undefined} */
  boxAt(x, y) {
    return this.boxes[Math.floor(y / LEVEL_HEIGHT)]?.find((it) => it.left <= x && x < it.right);
  }
}

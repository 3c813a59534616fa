// What a vCPU did, and the gaps in its trace.

import { themed } from "./colours.js";
import { penFor, shorten } from "./elements.js";

/** @typedef {{from: number, to: number}} Span in nanoseconds from the start of the window */
/** @typedef {[kind: string, detail: string | null]} State */

/** From the bottom of a column to its top. */
export const USES = ["guest", "hypervisor", "waiting", "blocked", "halted", "unknown"];

const STRONG_USES = ["hypervisor", "waiting", "blocked"];
const MIN_LABEL_WIDTH = 60;
const USES_HEIGHT = 20;
const GAPS_HEIGHT = 5;

/** @type {(state: State) => string} */
export const stateLabel = ([kind, detail]) =>
  !detail ? kind : kind === "waiting" ? `waiting for ${detail}` : `${kind} (${detail})`;

export class Strip {
  /**
   * @param {Float64Array} numbers the state of each stay, and then the length of each
   * @param {State[]} states
   * @param {number} start
   */
  constructor(numbers, states, start) {
    const stays = numbers.length / 2;
    this.states = Array.from(numbers.subarray(0, stays), (number) => states[number]);
    this.hasHolders = this.states.some(([kind, detail]) => kind === "waiting" && detail);
    this.edges = new Float64Array(stays + 1).fill(start);
    for (let i = 0; i < stays; i++) this.edges[i + 1] = this.edges[i] + numbers[stays + i];
  }

  /**
   * The time in each group of states, the longest first.
   * @param {Span} span
   * @param {(state: State) => string} group
   */
  times({ from, to }, group) {
    /** @type {Map<string, number>} */
    const sums = new Map();
    const { edges, states } = this;
    const first = Math.max(0, d3.bisectRight(edges, from) - 1);
    for (let i = first; i < states.length && edges[i] < to; i++) {
      const key = group(states[i]);
      sums.set(key, (sums.get(key) ?? 0) + Math.min(edges[i + 1], to) - Math.max(edges[i], from));
    }
    return new Map([...sums].sort((a, b) => b[1] - a[1]));
  }
}

/** @type {(view: Span, width: number, x: number) => Span} */
export function columnOf({ from, to }, width, x) {
  const step = (to - from) / width;
  return { from: from + x * step, to: from + (x + 1) * step };
}

/** @type {(pen: CanvasRenderingContext2D, view: Span, uses: Strip, y: number) => void} */
function labelStays(pen, { from, to }, { states, edges }, y) {
  const scale = pen.canvas.clientWidth / (to - from);
  states.forEach((state, index) => {
    const left = (Math.max(edges[index], from) - from) * scale;
    const width = (Math.min(edges[index + 1], to) - from) * scale - left;
    if (width < MIN_LABEL_WIDTH) return;
    pen.fillStyle = themed(STRONG_USES.includes(state[0]) ? "page" : "text");
    pen.fillText(shorten(pen, stateLabel(state), width - 6), left + 3, y);
  });
}

/**
 * Each column is divided as its time was. A gap is shown however short it is.
 * @type {(canvas: HTMLCanvasElement, view: Span, uses: Strip, gaps: Strip) => void}
 */
export function drawStrips(canvas, view, uses, gaps) {
  const top = gaps.states.length ? GAPS_HEIGHT + 1 : 0;
  const bottom = top + (uses.states.length ? USES_HEIGHT : 0);
  const pen = penFor(canvas, bottom + 2);
  const [gapColour, ...colours] = ["gap", ...USES].map(themed);
  const step = 1 / devicePixelRatio;
  for (let x = 0; x < canvas.width; x++) {
    const column = columnOf(view, canvas.width, x);
    const times = uses.times(column, ([kind]) => kind);
    let y = bottom;
    USES.forEach((kind, index) => {
      const height = (USES_HEIGHT * (times.get(kind) ?? 0)) / (column.to - column.from);
      y -= height;
      pen.fillStyle = colours[index];
      pen.fillRect(x * step, y, step, height);
    });
    pen.fillStyle = gapColour;
    if (gaps.times(column, ([kind]) => kind).has("gap"))
      pen.fillRect(x * step, 0, step, GAPS_HEIGHT);
  }
  labelStays(pen, view, uses, top + USES_HEIGHT / 2);
}

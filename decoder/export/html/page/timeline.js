// The vCPUs along one axis of time, on which a range is selected.

import { themed } from "./colours.js";
import { byId, control, hideTip, make, penFor, showTip } from "./elements.js";
import { duration, inUnit, percent, unitFor } from "./format.js";
import { columnOf, drawStrips, stateLabel } from "./strips.js";

/** @typedef {import("./strips.js").Span} Span */
/** @typedef {import("./strips.js").Strip} Strip */
/** @typedef {{vcpu: number, uses: Strip, gaps: Strip, calls: import("./calls.js").Calls}} Vcpu */

const FIRST_LEVELS = 10;
const OPEN_VCPUS = 4;
const MIN_VIEW_NS = 10;
const MIN_DRAG_PIXELS = 3;

/** @type {(strip: Strip, span: Span, group: (state: import("./strips.js").State) => string) => string[]} */
const sharesOf = (strip, span, group) =>
  [...strip.times(span, group)]
    .filter(([label]) => label !== "traced")
    .map(([label, ns]) => `${label} ${percent(ns / (span.to - span.from))}`);

class Lane {
  /**
   * @param {Vcpu} vcpu
   * @param {number} index
   * @param {Timeline} timeline
   */
  constructor(vcpu, index, timeline) {
    const { depth } = vcpu.calls;
    const usual = Math.min(depth, index < OPEN_VCPUS ? FIRST_LEVELS : 1);
    const button = make("button", "link", `Show ${depth} levels`);
    this.vcpu = vcpu;
    this.levels = usual;
    this.shares = make("span", "quiet");
    this.strips = make("canvas", "strips");
    this.calls = make("canvas", "calls");
    button.hidden = depth === usual;
    button.onclick = () => {
      this.levels = this.levels === depth ? usual : depth;
      button.textContent = this.levels === depth ? "Show fewer" : `Show ${depth} levels`;
      this.draw(timeline.view);
    };
    this.strips.onpointermove = (event) => showTip(event, this.statesAt(event, timeline.view));
    this.calls.onpointermove = (event) => showTip(event, this.callAt(event, timeline.view));
    const heading = make("div", "lane", make("b", "", `vCPU ${vcpu.vcpu}`), this.shares, button);
    byId("lanes").append(heading, this.strips, this.calls);
  }

  /** @type {(event: MouseEvent, view: Span) => string[]} */
  statesAt(event, view) {
    const column = columnOf(view, this.strips.clientWidth, Math.floor(event.offsetX));
    return [
      `${duration(column.to - column.from)} at ${duration(column.from)}`,
      ...sharesOf(this.vcpu.uses, column, stateLabel).slice(0, 8),
      ...sharesOf(this.vcpu.gaps, column, stateLabel),
    ];
  }

  /** @type {(event: MouseEvent, view: Span) => string[]} */
  callAt(event, view) {
    const box = this.vcpu.calls.boxAt(event.offsetX, event.offsetY);
    if (!box) return [];
    const { text, module } = this.vcpu.calls.tree.names[box.node];
    const { from, to } = columnOf(view, this.calls.clientWidth, box.left);
    const length = duration((to - from) * (box.right - box.left));
    const part = box.isFaint ? "A part of" : "About";
    return [text, module, `${part} ${length} from ${duration(from)}`];
  }

  /** @param {Span} span */
  summarise(span) {
    const { uses, gaps } = this.vcpu;
    // Beside waits for somebody, a bare "waiting" would read as their sum.
    const rest = uses.hasHolders ? "waiting (unattributed)" : "waiting";
    const shares = [
      ...sharesOf(uses, span, (it) =>
        it[0] !== "waiting" ? it[0] : it[1] ? stateLabel(it) : rest,
      ),
      ...sharesOf(gaps, span, ([kind]) => (kind === "gap" ? "gaps" : kind)),
    ];
    this.shares.textContent = this.shares.title = shares.join(" · ");
  }

  /** @param {Span} view */
  draw(view) {
    drawStrips(this.strips, view, this.vcpu.uses, this.vcpu.gaps);
    this.vcpu.calls.draw(this.calls, view, this.levels);
  }
}

export class Timeline {
  /** @type {Span | null} */
  selected = null;
  isDrawDue = false;

  /**
   * @param {Vcpu[]} vcpus
   * @param {Span} whole
   * @param {(span: Span) => void} choose is told what the user has dragged over
   */
  constructor(vcpus, whole, choose) {
    this.whole = whole;
    this.view = whole;
    this.lanes = vcpus.map((vcpu, index) => new Lane(vcpu, index, this));
    const box = byId("lanes");
    box.onpointerdown = (event) => this.drag(event, choose);
    box.onpointerout = hideTip;
    box.addEventListener("wheel", (event) => this.turn(event), { passive: false });
    byId("zoom-in").onclick = () => this.look(this.selected ?? whole);
    byId("zoom-out").onclick = () => this.scale(4, (this.view.from + this.view.to) / 2);
  }

  /** @param {MouseEvent} event */
  timeAt(event) {
    const { left, width } = byId("lanes").getBoundingClientRect();
    const share = Math.min(Math.max((event.clientX - left) / width, 0), 1);
    return this.view.from + share * (this.view.to - this.view.from);
  }

  /**
   * A click selects all.
   * @type {(down: PointerEvent, choose: (span: Span) => void) => void}
   */
  drag(down, choose) {
    if (down.button || !(down.target instanceof HTMLCanvasElement)) return;
    const before = this.selected;
    const start = this.timeAt(down);
    /** @type {(event: MouseEvent) => Span} */
    const spanTo = (event) => {
      const end = this.timeAt(event);
      return { from: Math.min(start, end), to: Math.max(start, end) };
    };
    const dragging = new AbortController();
    /** @type {(event: PointerEvent) => void} */
    const end = (event) => {
      const isClick = Math.abs(event.clientX - down.clientX) < MIN_DRAG_PIXELS;
      dragging.abort();
      if (event.type === "pointercancel") this.mark(before);
      else choose(isClick ? this.whole : spanTo(event));
    };
    addEventListener("pointermove", (event) => this.mark(spanTo(event)), dragging);
    addEventListener("pointerup", end, dragging);
    addEventListener("pointercancel", end, dragging);
  }

  /**
   * The wheel alone still scrolls the page.
   * @param {WheelEvent} event
   */
  turn(event) {
    const sideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    const { from, to } = this.view;
    if (event.ctrlKey || event.metaKey) {
      this.scale(2 ** (event.deltaY / 150), this.timeAt(event));
    } else if (sideways) {
      const shift = ((event.deltaX || event.deltaY) * (to - from)) / byId("lanes").clientWidth;
      this.look({ from: from + shift, to: to + shift });
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @type {(factor: number, fixed: number) => void} */
  scale(factor, fixed) {
    const { from, to } = this.view;
    this.look({ from: fixed - (fixed - from) * factor, to: fixed + (to - fixed) * factor });
  }

  /** @param {Span} span */
  look(span) {
    const { whole } = this;
    const length = Math.max(span.to - span.from, MIN_VIEW_NS);
    const from = Math.max(Math.min(span.from, whole.to - length), whole.from);
    this.view = length < whole.to - whole.from ? { from, to: from + length } : whole;
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    requestAnimationFrame(() => this.draw());
  }

  /** @param {Span | null} span */
  mark(span) {
    const { from, to } = this.view;
    const box = byId("selection");
    this.selected = span;
    box.hidden = control("zoom-in").disabled = !span;
    if (!span) return;
    /** @type {(ns: number) => number} */
    const place = (ns) => Math.min(Math.max((100 * (ns - from)) / (to - from), -1), 101);
    box.style.left = `${place(span.from)}%`;
    box.style.right = `${100 - place(span.to)}%`;
  }

  /** @param {Span | null} span */
  select(span) {
    this.mark(span);
    for (const lane of this.lanes) lane.summarise(span ?? this.whole);
  }

  drawAxis() {
    const canvas = /** @type {HTMLCanvasElement} */ (byId("axis"));
    const pen = penFor(canvas, 22);
    const { from, to } = this.view;
    const unit = unitFor(to / 10);
    const width = canvas.clientWidth;
    pen.fillStyle = themed("quiet");
    for (const ns of d3.ticks(from, to, Math.min(width / 130, to - from))) {
      const x = Math.round(((ns - from) / (to - from)) * width);
      const label = `${inUnit(ns, unit)} ${unit.name}`;
      pen.fillRect(x, 6, 1, 16);
      if (x + 4 + pen.measureText(label).width < width) pen.fillText(label, x + 4, 13);
    }
    pen.fillStyle = themed("line");
    pen.fillRect(0, 21, width, 1);
  }

  draw() {
    this.isDrawDue = false;
    this.drawAxis();
    for (const lane of this.lanes) lane.draw(this.view);
    this.mark(this.selected);
    control("zoom-out").disabled = this.view === this.whole;
  }
}

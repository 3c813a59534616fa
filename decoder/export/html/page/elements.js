// The document. Names come from a guest, so text is only ever added as text.

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Also for buttons and lists.
 * @type {(id: string) => HTMLInputElement}
 */
export const control = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** @type {(id: string, items: [label: string, colour: string][]) => void} */
export function setLegend(id, items) {
  const entries = items.map(([label, colour]) => {
    const swatch = make("i");
    swatch.style.background = colour;
    return make("span", "", swatch, label);
  });
  byId(id).replaceChildren(...entries);
}

/**
 * With no lines, it is hidden.
 * @type {(event: MouseEvent, lines: string[]) => void}
 */
export function showTip(event, lines) {
  const tip = byId("tip");
  const { clientWidth, clientHeight } = document.documentElement;
  tip.hidden = !lines.length;
  tip.replaceChildren(...lines.filter(Boolean).map((line) => make("div", "", line)));
  tip.style.left = "0";
  const isLow = event.clientY + 24 + tip.offsetHeight > clientHeight;
  const left = Math.min(event.clientX + 12, clientWidth - tip.offsetWidth - 8);
  tip.style.left = `${Math.max(0, left)}px`;
  tip.style.top = `${event.clientY + (isLow ? -12 - tip.offsetHeight : 18)}px`;
}

export function hideTip() {
  byId("tip").hidden = true;
}

/**
 * Clears a canvas and sizes it.
 * @type {(canvas: HTMLCanvasElement, height: number) => CanvasRenderingContext2D}
 */
export function penFor(canvas, height) {
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return pen;
}

/** @type {(pen: CanvasRenderingContext2D, text: string, width: number) => string} */
export function shorten(pen, text, width) {
  const full = pen.measureText(text).width;
  if (full <= width) return text;
  let length = Math.floor((text.length * width) / full);
  while (length && pen.measureText(`${text.slice(0, length)}…`).width > width) length--;
  return `${text.slice(0, length)}…`;
}

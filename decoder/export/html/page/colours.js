// Colours that depend on the data. The fixed ones are in page.css.

/** @typedef {import("./data.js").Name} Name */

const KERNEL_HUE = 32;
const PROGRAM_HUES = [210, 188, 222];

/** @type {(name: string) => string} */
export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/**
 * Text can be read on it.
 * @param {number} hue
 * @param {number} saturation
 * @param {number} strength from 0, which is nearly the page's colour, to 1
 */
export function shade(hue, saturation, strength) {
  return document.documentElement.dataset.theme === "dark"
    ? `hsl(${hue} ${saturation * 0.7}% ${20 + 22 * strength}%)`
    : `hsl(${hue} ${saturation}% ${91 - 27 * strength}%)`;
}

export const plainColour = () => shade(215, 12, 0.15);
export const matchColour = () => shade(305, 85, 0.85);
export const kernelColour = (strength = 0.45) => shade(KERNEL_HUE, 85, strength);
const programColour = (strength = 0.45, module = 0) =>
  shade(PROGRAM_HUES[module % PROGRAM_HUES.length], 55, strength);

/** A stripe of each hue that a module can have. */
export function programSwatch() {
  const step = 100 / PROGRAM_HUES.length;
  const stripes = PROGRAM_HUES.map((_, i) => `${programColour(0.45, i)} 0 ${(i + 1) * step}%`);
  return `linear-gradient(to right, ${stripes})`;
}

/** @param {string} text */
function hash(text) {
  let sum = 0;
  for (let i = 0; i < text.length; i++) sum = (sum * 31 + text.charCodeAt(i)) % 1009;
  return sum;
}

/**
 * The same in every view.
 * @param {Name} name
 */
export function colourOf(name) {
  if (name.isMatch) return matchColour();
  if (!name.module) return plainColour();
  const strength = 0.2 + (hash(name.text) % 6) / 10;
  return name.module.startsWith("[") && name.module !== "[vdso]"
    ? kernelColour(strength)
    : programColour(strength, hash(name.module));
}

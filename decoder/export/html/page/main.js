// Opens the page, and keeps what both kinds have: the theme and the search.

import { CapturePage } from "./capture.js";
import { ComparisonPage } from "./comparison.js";
import { readNames, unpack } from "./data.js";
import { byId, control, hideTip } from "./elements.js";
import { Tree } from "./tree.js";

/** @param {boolean} isDark */
function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  byId("theme").textContent = isDark ? "Light" : "Dark";
}

async function main() {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  setTheme(preference.matches);
  byId("failure").hidden = true;

  const data = JSON.parse(byId("data").textContent ?? "");
  const names = readNames(data);
  const tree = new Tree(await unpack(data.tree), names);
  const body = document.getElementsByTagName("main")[0];
  body.hidden = false;
  byId("version").textContent = data.version;
  const page =
    data.about.kind === "capture"
      ? await CapturePage.open(data, tree, names)
      : new ComparisonPage(data, tree, names);

  byId("search").oninput = () => {
    const term = control("search").value.toLowerCase();
    for (const name of names) name.isMatch = term !== "" && name.text.toLowerCase().includes(term);
    page.draw();
  };
  byId("theme").onclick = () => {
    setTheme(document.documentElement.dataset.theme !== "dark");
    page.draw();
  };
  preference.onchange = () => {
    setTheme(preference.matches);
    page.draw();
  };
  addEventListener("resize", () => page.draw());
  addEventListener("scroll", hideTip);
  page.draw();
  body.dataset.ready = "";
}

main().catch((error) => {
  byId("failure").hidden = false;
  byId("failure").append(` (${error})`);
  throw error;
});

// The table of functions: sorted by any column, and cut down to those that match the search.

import { byId, control, make } from "./elements.js";
import { count, countOf } from "./format.js";

/** @typedef {import("./data.js").Name} Name */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [hint]
 * @property {(row: Row) => number | string} value
 * @property {(value: number) => string} [format] only for numbers
 */

const FIRST_ROWS = 30;

/** @template {{name: Name, isMarked?: boolean}} Row */
export class Table {
  /** @type {Column<Row>[]} */
  columns = [];
  /** @type {Row[]} */
  rows = [];
  note = "";
  /** The title of the column that was chosen; the rows' own order if there is none such. */
  sortedBy = "";
  descending = true;
  limit = FIRST_ROWS;

  constructor() {
    byId("more").onclick = () => {
      this.limit *= 5;
      this.draw();
    };
  }

  /** @type {(columns: Column<Row>[], rows: Row[], note: string) => void} */
  show(columns, rows, note) {
    /** @type {Column<Row>[]} */
    const last = [
      { title: "Module", value: (row) => row.name.module },
      { title: "Function", value: (row) => row.name.text },
    ];
    Object.assign(this, { columns: [...columns, ...last], rows, note });
    this.draw();
  }

  /** @param {Column<Row>} column */
  header(column) {
    const button = make("button", "sort", column.title);
    const cell = make("th", column.format ? "number" : "", button);
    const isSorted = column.title === this.sortedBy;
    button.title = column.hint ?? "";
    button.onclick = () => {
      this.descending = isSorted ? !this.descending : Boolean(column.format);
      this.sortedBy = column.title;
      this.draw();
      /** @type {HTMLElement} */ (byId("table").querySelector("[aria-sort] button")).focus();
    };
    if (isSorted) cell.setAttribute("aria-sort", this.descending ? "descending" : "ascending");
    return cell;
  }

  /** @param {Row} row */
  line(row) {
    const cells = this.columns.map((column) => {
      const value = column.value(row);
      const text = Number.isNaN(value) ? "–" : (column.format?.(Number(value)) ?? String(value));
      const cell = make("td", column.format ? "number" : "", text);
      if (!Number.isNaN(value)) cell.title = String(value);
      return cell;
    });
    return make("tr", row.isMarked ? "marked" : "", ...cells);
  }

  sorted() {
    const rows = this.rows.filter((row) => row.name.isMatch || !control("search").value);
    const column = this.columns.find((it) => it.title === this.sortedBy);
    if (!column) return rows;
    const sign = this.descending ? -1 : 1;
    return rows.sort((one, other) => {
      const [a, b] = [column.value(one), column.value(other)];
      const unknownLast = Number(Number.isNaN(a)) - Number(Number.isNaN(b));
      return unknownLast || sign * (a < b ? -1 : Number(a > b));
    });
  }

  draw() {
    const rows = this.sorted();
    const head = make("tr", "", ...this.columns.map((column) => this.header(column)));
    const body = make("tbody");
    for (const row of rows.slice(0, this.limit)) body.append(this.line(row));
    byId("table").replaceChildren(make("thead", "", head), body);
    byId("more").hidden = rows.length <= this.limit;
    const shown = rows.length > this.limit ? `${count(this.limit)} of ` : "";
    byId("table-note").textContent = `${shown}${countOf(rows.length, "row")}. ${this.note}`;
  }
}

// A table that sorts by any column, and shows its rows a batch at a time.

/** A column is `{title, value(row), cell(row), type}`. Type "name" takes the spare width; "number" sorts downwards. */
class Table {
  /** `children(row)` makes it a tree. */
  constructor(columns, { sortBy, batch = 50, onclick, isChosen, children }) {
    Object.assign(this, { columns, batch, onclick, isChosen, children, shown: batch, expanded: new Set() });
    this.sortBy = columns.find((column) => column.title === sortBy);
    this.downwards = true;
    this.element = h("div.table");
  }

  show(rows = this.rows) {
    this.rows = rows;
    const lines = this.ordered(rows, 0);
    const hidden = lines.length - this.shown;
    const more = () => {
      this.shown += 4 * this.batch;
      this.show();
    };
    refill(
      this.element,
      h(
        "table",
        h(
          "thead",
          h(
            "tr",
            this.columns.map((column) => this.heading(column)),
          ),
        ),
        h(
          "tbody",
          lines.slice(0, this.shown).map((line, place) => this.line(line, place)),
        ),
      ),
      hidden > 0 && h("button.more", { onclick: more, "data-key": "more" }, `Show more of the other ${count(hidden)}`),
      !rows.length && empty("Nothing to show."),
    );
    return this.element;
  }

  ordered(rows, depth) {
    const { value } = this.sortBy;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
    return [...rows]
      .sort((a, b) => compare(value(a), value(b)) * (this.downwards ? -1 : 1))
      .flatMap((row) => [
        { row, depth },
        ...(this.expanded.has(row) ? this.ordered(this.children(row), depth + 1) : []),
      ]);
  }

  heading(column) {
    const sorted = column === this.sortBy;
    const sort = () => {
      this.downwards = sorted ? !this.downwards : column.type === "number";
      this.sortBy = column;
      this.show();
    };
    const order = sorted ? (this.downwards ? "descending" : "ascending") : null;
    return h(
      `th.${column.type}`,
      { scope: "col", "aria-sort": order },
      h("button", { onclick: sort, "data-key": column.title }, column.title),
    );
  }

  line({ row, depth }, place) {
    const opens = Boolean(this.children?.(row));
    const act = () => {
      if (!opens) return this.onclick?.(row);
      if (!this.expanded.delete(row)) this.expanded.add(row);
      this.show();
    };
    const cell = ({ type, value, cell }) => {
      const content = cell ? cell(row) : type === "number" ? count(value(row)) : value(row);
      if (type !== "name") return h(`td.${type}`, content === "0" ? h("span.quiet", "–") : content);
      const attributes = {
        title: value(row),
        "data-key": `row${place}`,
        "aria-expanded": opens ? this.expanded.has(row) : null,
      };
      const indent = { paddingLeft: `${this.children ? 16 * depth + (opens ? 0 : 16) : 0}px` };
      return h("td.name", h(this.onclick ? "button" : "div", { ...attributes, style: indent }, content));
    };
    return h(
      this.onclick ? "tr.pickable" : "tr",
      { onclick: act, "aria-current": this.isChosen?.(row) || null },
      this.columns.map(cell),
    );
  }
}

/** For steps, scopes and codelets. */
function cycleColumns(largest) {
  return [
    { title: "Cycles", type: "number", value: (row) => row.total },
    {
      title: "Share",
      type: "share",
      value: (row) => row.total,
      cell: (row) => h("div", h("span", percent(ratio(row.total, totalCycles))), stackedBar(row.cycles, largest)),
    },
  ];
}

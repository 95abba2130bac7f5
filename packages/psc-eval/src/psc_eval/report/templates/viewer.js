// What all viewers share: responses in order, with a search, a filter by label and pages.

const PAGE = { documents: 5, examples: 25 };
const MOST_VALUES = 60; // A label with more can still be searched and sorted by.
const LONG_CONTEXT = 1500;

/** Where the shown end of a long text starts: with a line if one starts near, and else with a word. */
function foldAt(text) {
  const latest = text.length - LONG_CONTEXT / 2;
  const starts = ["\n", " "].map((gap) => text.lastIndexOf(gap, latest) + 1);
  return starts.find((start) => start > text.length - LONG_CONTEXT) ?? latest;
}

/** A subclass has `choose`, which returns the items to list, `drawItem`, `drawUnit` and `describe`. */
class Viewer {
  constructor(section) {
    Object.assign(this, JSON.parse(section.querySelector("script").textContent));
    this.section = section;
    this.form = section.querySelector("form");
    this.list = section.querySelector(".documents");
    this.pageSize = PAGE.documents;
  }

  start() {
    this.documents.sort((first, second) => natural(first.id, second.id));
    this.units = this.documents.flatMap((transcript) => this.index(transcript));
    this.fillControls();
    this.form.addEventListener("input", () => this.select());
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("reset", () => setTimeout(() => this.select()));
    this.section.querySelector(".more").addEventListener("click", () => this.showMore()?.focus());
    this.select();
  }

  /** Prepares a document's units for searching, and returns them. */
  index(transcript) {
    const units = transcript.pieces.filter((piece) => piece.labels);
    const context = transcript.pieces.filter((piece) => !piece.labels).map((piece) => piece.text);
    transcript.units = units;
    transcript.words = [transcript.id, ...context].join("\n").toLowerCase();
    transcript.labels = Object.entries(units[0].labels).filter(([name, value]) =>
      units.every((unit) => unit.labels[name] === value),
    );
    for (const unit of units) {
      unit.document = transcript;
      unit.words = [unit.id, unit.text, ...Object.values(unit.labels)].join("\n").toLowerCase();
    }
    return units;
  }

  fillControls() {
    const values = new Map();
    for (const [name, value] of this.units.flatMap((unit) => Object.entries(unit.labels))) {
      values.set(name, (values.get(name) ?? new Set()).add(value));
    }
    // What is the same everywhere, such as the section of most studies, tells nothing.
    this.constant = new Set(["section", "turn", "kind"].filter((name) => values.get(name)?.size === 1));
    this.labelNames = [...values.keys()].filter((name) => !this.constant.has(name));
    for (const name of this.labelNames) {
      if (values.get(name).size > MOST_VALUES) continue;
      for (const value of [...values.get(name)].sort(compareLabels)) {
        this.form.elements.label.add(new Option(`${name}: ${value}`, JSON.stringify([name, value])));
      }
    }
  }

  /** Applies the controls, and starts the list again. */
  select() {
    const fields = this.form.elements;
    this.words = fields.words.value.toLowerCase().split(/\s+/).filter(Boolean);
    this.items = this.choose(fields, fields.label.value && JSON.parse(fields.label.value));
    this.list.replaceChildren();
    this.showMore();
  }

  /** Adds a page to the list, and returns its first item. */
  showMore() {
    const start = this.list.children.length;
    const added = this.items.slice(start, start + this.pageSize).map((item) => this.drawItem(item));
    this.list.append(...added);
    const shown = start + added.length;
    this.section.querySelector(".more").hidden = shown === this.items.length;
    this.section.querySelector("output").textContent = this.describe(shown, this.items.length);
    return added[0];
  }

  frame(transcript, ...children) {
    const heading = element("h3", "", transcript.id, ...this.drawLabels(transcript.labels));
    const node = element("section", "document", heading, ...children);
    node.tabIndex = -1;
    return node;
  }

  /** A whole response, in which the units that are not `wanted` are plain text. */
  drawDocument(transcript, wanted) {
    const pieces = transcript.pieces.map((piece) => (wanted.has(piece) ? this.drawUnit(piece) : this.drawContext(piece.text)));
    const end = transcript.cut ? [this.drawContext("[The sample ends here.]")] : [];
    return this.frame(transcript, ...pieces, ...end);
  }

  drawLabels(labels) {
    return labels.filter(([name]) => !this.constant.has(name)).map(([name, value]) => element("span", "label", `${name}: ${value}`));
  }

  drawContext(text) {
    const cut = text.length > LONG_CONTEXT ? foldAt(text) : 0;
    const node = element("div", "context", this.drawText(text.slice(cut)));
    if (cut) {
      const early = element("details", "", element("summary", "", count(cut, "earlier character")), this.drawText(text.slice(0, cut)));
      early.open = early.querySelector("mark") !== null;
      node.prepend(early);
    }
    return node;
  }

  /** A unit's text, with the labels that are not those of its whole response. */
  drawTruth(unit) {
    const ofDocument = new Set(unit.document.labels.map(([name]) => name));
    const labels = Object.entries(unit.labels).filter(([name]) => !ofDocument.has(name));
    const kind = unit.labels.section === "reasoning" ? "truth reasoning" : "truth";
    return element("div", kind, this.drawText(unit.text), ...this.drawLabels(labels));
  }

  drawText(text) {
    return markedText(text, this.words);
  }
}

// What all viewers share: a list in pages, with a search and filters that the address holds.

const DOCUMENTS_AT_ONCE = 5;
const MOST_VALUES = 60; // A label with more can still be searched and sorted by.

/**
 * A subclass has `index`, which prepares a document and returns its parts that have labels, `choose`,
 * which returns the items to list, `drawItem` and `describe`. What the reader has opened is in the set
 * `opened`, and its node has that key as `data-open`.
 */
class Viewer {
  constructor(section) {
    Object.assign(this, JSON.parse(section.querySelector("script").textContent));
    this.section = section;
    this.form = section.querySelector("form");
    this.list = section.querySelector(".documents");
    this.controls = [...this.form.elements].filter((control) => control.name);
    this.pageSize = DOCUMENTS_AT_ONCE;
  }

  start() {
    this.documents.sort((first, second) => natural(first.id, second.id));
    this.units = this.documents.flatMap((transcript) => this.index(transcript));
    this.fillControls();
    this.address = new Address(this.section, (state) => this.restore(state));
    this.restore(this.address.read());

    this.form.addEventListener("input", (event) => {
      this.select();
      this.record(event.target.matches("input") ? `typing ${this.section.id} ${event.target.name}` : null);
    });
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("reset", (event) => {
      event.preventDefault();
      this.restore(new URLSearchParams());
      this.record();
    });
    this.section.querySelector(".more").addEventListener("click", () => {
      this.showMore().focus();
      this.address.amend(this.state());
    });
  }

  fillControls() {
    const values = new Map();
    for (const [name, value] of this.units.flatMap((unit) => Object.entries(unit.labels))) {
      values.set(name, (values.get(name) ?? new Set()).add(value));
    }
    // What is the same in every transcript, such as the section of most studies, tells nothing.
    const isEverywhere = (name) => values.get(name).size === 1 && this.units.every((unit) => name in unit.labels);
    const candidates = [...values.keys()].filter((name) => this.documents.length > 1 || ["section", "turn", "kind"].includes(name));
    this.constant = new Set(candidates.filter((name) => name !== this.target && isEverywhere(name)));
    this.labelNames = [...values.keys()].filter((name) => !this.constant.has(name));
    this.labelNames.sort((first, second) => (second === this.target) - (first === this.target));
    this.labelChoices = new Map();
    for (const name of this.labelNames) {
      if (values.get(name).size > MOST_VALUES) continue;
      for (const value of [...values.get(name)].sort(compareLabels)) {
        const choice = `${name}: ${value}`;
        this.labelChoices.set(choice, [name, value]);
        this.form.elements.label.add(new Option(choice, choice));
      }
    }
  }

  // The address

  /** Returns what a link must hold: each control that was changed, the length of the list, and what is open. */
  state() {
    const state = new URLSearchParams();
    for (const control of this.controls) {
      if (control.value !== usualValue(control)) state.append(control.name, control.value);
    }
    if (this.list.children.length > this.pageSize) state.append("shown", this.list.children.length);
    for (const key of this.opened) state.append("open", key);
    return state;
  }

  record(kind) {
    this.address.write(this.state(), kind);
  }

  restore(state) {
    for (const control of this.controls) {
      control.value = state.get(control.name) ?? usualValue(control);
      if (control.selectedIndex === -1) control.selectedIndex = 0; // The link is of another report.
    }
    const folded = this.form.closest("details");
    if (folded && this.controls.some((control) => state.has(control.name))) folded.open = true;
    this.opened = new Set(state.getAll("open"));
    this.select(Number(state.get("shown")));
  }

  /** Opens or folds something, as a step of Back. */
  setOpen(key, isOpen) {
    if (isOpen) this.opened.add(key);
    else this.opened.delete(key);
    this.record();
  }

  /** Where a link to this viewer leads: to what was opened last, if anything is. */
  get destination() {
    const last = [...this.opened].at(-1);
    return this.openNodes().find((node) => node.dataset.open === last) ?? this.section;
  }

  openNodes() {
    return [...this.list.querySelectorAll("[data-open]")];
  }

  // The list

  /** Applies the controls, and starts the list again with at `least` so many items. */
  select(least = 0) {
    const fields = this.form.elements;
    const label = this.labelChoices.get(fields.label.value);
    this.words = fields.words.value.split(/\s+/).filter(Boolean);
    this.search = new Search(this.words);
    this.items = this.choose(fields, ({ labels }) => !label || labels[label[0]] === label[1]);
    this.list.replaceChildren();
    do this.showMore();
    while (this.list.children.length < Math.min(least, this.items.length));
    const listed = new Set(this.openNodes().map((node) => node.dataset.open));
    this.opened = new Set([...this.opened].filter((key) => listed.has(key)));
  }

  /** Adds a page to the list, and returns its first item. */
  showMore() {
    const start = this.list.children.length;
    const added = this.items.slice(start, start + this.pageSize).map((item) => this.drawItem(item));
    this.list.append(...added);
    const shown = start + added.length;
    this.section.querySelector(".more").hidden = shown === this.items.length;
    this.section.querySelector("output").replaceChildren(...prose(this.describe(shown, this.items.length)));
    return added[0];
  }

  telling(labels) {
    return labels.filter(([name]) => !this.constant.has(name));
  }

  /** Draws labels with their names set apart, since a name may be any word, such as `wrong`. */
  drawLabels(labels, words = this.words) {
    const targetFirst = [...labels].sort(([first], [second]) => (second === this.target) - (first === this.target));
    return targetFirst.map(([name, value]) => element("span", "label", element("code", "", name), ": ", ...marked(value, words)));
  }

  drawText(text) {
    return markedText(text, this.words);
  }
}

function usualValue(control) {
  return control.options?.[0].value ?? "";
}

/** Moves the keyboard's place to a node that is no control. */
function focusOn(node) {
  node.tabIndex = -1;
  node.focus();
}

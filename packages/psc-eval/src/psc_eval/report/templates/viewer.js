// What all viewers share: a list in pages, with a search and filters that the address holds.

const DOCUMENTS_AT_ONCE = 5;
const MOST_VALUES = 60; // A label with more can still be searched and sorted by.
const BUILT_IN_LABELS = ["section", "turn", "kind"];

/**
 * A subclass has `index`, which prepares a document and returns its parts that have labels, `choose`,
 * which returns the items to list, `drawItem`, `describe`, and `keysOf`, which names what can be opened
 * in an item. What the reader has opened is in the set `opened`, and its node has that key as `data-open`.
 */
class Viewer {
  constructor(section) {
    Object.assign(this, JSON.parse(section.querySelector("script").textContent));
    this.section = section;
    this.form = section.querySelector("form");
    this.list = section.querySelector(".documents");
    this.controls = [...this.form.elements].filter((control) => control.name);
    this.pageSize = DOCUMENTS_AT_ONCE;
    this.notice = element("p", "warning");
    this.list.before(this.notice);
  }

  start() {
    this.documents.sort((first, second) => natural(first.id, second.id));
    this.units = this.documents.flatMap((transcript) => this.index(transcript));
    this.fillControls();
    this.address = new Address(this.section, (state) => this.restore(state));
    this.restore(this.address.read());

    this.form.addEventListener("input", (event) => {
      this.select();
      this.forgetUnlisted();
      this.sayMissing([]);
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
      if (!values.has(name)) values.set(name, new Set());
      values.get(name).add(value);
    }
    const names = [...values.keys()];
    this.constant = new Set(names.filter((name) => this.tellsNothing(name, values.get(name))));
    // A label with few values is the likelier filter, so it does not come after a long list of ids.
    const rank = (name) => (name === this.target ? 0 : values.get(name).size);
    this.labelNames = names.filter((name) => !this.constant.has(name)).sort((first, second) => rank(first) - rank(second));
    this.labelChoices = new Map();
    for (const name of this.labelNames) {
      if (values.get(name).size > MOST_VALUES) continue;
      for (const value of [...values.get(name)].sort(compareLabels)) {
        const choice = `${name}: ${value}`;
        this.labelChoices.set(choice, { name, value });
        this.form.elements.label.add(new Option(choice, choice));
      }
    }
  }

  /** Whether a label is the same in every transcript, as the section is in most studies. */
  tellsNothing(name, values) {
    if (name === this.target || values.size > 1) return false;
    if (this.documents.length === 1 && !BUILT_IN_LABELS.includes(name)) return false;
    return this.units.every((unit) => Object.hasOwn(unit.labels, name));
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
    const missing = [];
    for (const control of this.controls) {
      const wanted = state.get(control.name) ?? usualValue(control);
      control.value = wanted;
      if (control.value === wanted) continue;
      control.value = usualValue(control);
      missing.push(`${control.labels[0].firstChild.textContent.trim()} “${wanted}”`);
    }
    const folded = this.form.closest("details");
    if (folded && this.controls.some((control) => state.has(control.name))) folded.open = true;

    const toOpen = state.getAll("open");
    this.opened = new Set(toOpen);
    this.select();
    this.showAtLeast(Number(state.get("shown")));
    const lastOpen = this.items.findLastIndex((item) => this.keysOf(item).some((key) => this.opened.has(key)));
    this.showAtLeast(lastOpen + 1);
    this.forgetUnlisted();
    missing.push(...toOpen.filter((key) => !this.opened.has(key)).map((key) => `“${key}”`));
    this.sayMissing(missing);
  }

  /** Says what a link asks for in vain, so that another view is not taken for the sender's. */
  sayMissing(missing) {
    this.notice.hidden = missing.length === 0;
    this.notice.textContent = missing.length ? `This report lacks part of what the link asks for: ${missing.join(", ")}.` : "";
  }

  /** Opens or folds something, as a step of Back. */
  setOpen(key, isOpen) {
    if (isOpen) this.opened.add(key);
    else this.opened.delete(key);
    this.record();
  }

  /** Where a link to this viewer leads: to a notice about it, or else to what was opened last. */
  get destination() {
    if (!this.notice.hidden) return this.notice;
    const last = [...this.opened].at(-1);
    return this.openNodes().find((node) => node.dataset.open === last) ?? this.section;
  }

  openNodes() {
    return [...this.list.querySelectorAll("[data-open]")];
  }

  // The list

  /** Applies the controls, and starts the list again. */
  select() {
    const fields = this.form.elements;
    const label = this.labelChoices.get(fields.label.value);
    const hasLabel = ({ labels }) => !label || labels[label.name] === label.value;
    this.words = fields.words.value.split(/\s+/).filter(Boolean);
    this.search = new Search(this.words);
    this.items = this.choose(fields, hasLabel);
    this.list.replaceChildren();
    this.showMore();
  }

  showAtLeast(length) {
    while (this.list.children.length < Math.min(length, this.items.length)) this.showMore();
  }

  /** Forgets that something was open if the list no longer has it. */
  forgetUnlisted() {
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

  /** Leaves out the labels that are the same everywhere. */
  telling(labels) {
    return labels.filter(([name]) => !this.constant.has(name));
  }

  /** Draws labels with their names set apart, since a name may be any word, such as `wrong`. */
  drawLabels(labels, words = this.words) {
    const ofTarget = labels.filter(([name]) => name === this.target);
    const others = labels.filter(([name]) => name !== this.target);
    const draw = ([name, value]) => element("span", "label", element("code", "", name), ": ", ...marked(value, words));
    return [...ofTarget, ...others].flatMap((label) => [" ", draw(label)]);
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

"use strict";
// The transcript viewer. Text enters the page only as text nodes, and never as markup.

const PAGE = { documents: 5, examples: 25 };
const MOST_VALUES = 60; // A label with more can still be searched and sorted by.
const LONG_CONTEXT = 1500;
const TEMPLATE_TOKEN = /(<\|[^|<>\s]{1,30}\|>(?:system|user|assistant|tool)?|<\/?think>)/;
const natural = new Intl.Collator(undefined, { numeric: true }).compare;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

function formatScore(score) {
  if (score == null) return "–";
  if (Math.abs(score) >= 100) return score.toFixed(0);
  return score.toFixed(Math.abs(score) >= 10 ? 1 : 2);
}

/** Compares two labels as numbers if they are, and else as text. */
function compareLabels(first = "", second = "") {
  return first - second || natural(first, second);
}

class Viewer {
  constructor(section) {
    Object.assign(this, JSON.parse(section.querySelector("script").textContent));
    this.section = section;
    this.form = section.querySelector("form");
    this.list = section.querySelector(".documents");
    this.documents.sort((first, second) => natural(first.id, second.id));
    this.units = this.documents.flatMap((transcript) => this.index(transcript));
    this.fillControls();
    this.form.addEventListener("input", () => this.select());
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("reset", () => setTimeout(() => this.select()));
    section.querySelector(".more").addEventListener("click", () => this.showMore()?.focus());
    this.select();
  }

  /** Prepares a document's units for searching, and returns them. */
  index(transcript) {
    const units = transcript.pieces.filter((piece) => piece.guesses);
    const context = transcript.pieces.filter((piece) => !piece.guesses).map((piece) => piece.text);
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
    const { guesser, metric, label, order } = this.form.elements;
    this.guessers.forEach(({ name }, place) => guesser.add(new Option(name, place)));
    this.metrics.forEach(({ name }, place) => metric.add(new Option(name, place)));
    const values = new Map();
    for (const [name, value] of this.units.flatMap((unit) => Object.entries(unit.labels))) {
      values.set(name, (values.get(name) ?? new Set()).add(value));
    }
    // What is the same everywhere, such as the section of most studies, tells nothing.
    this.constant = new Set(["section", "turn", "kind"].filter((name) => values.get(name)?.size === 1));
    for (const [name, distinct] of values) {
      if (this.constant.has(name)) continue;
      order.add(new Option(`By ${name}`, `label ${name}`));
      if (distinct.size > MOST_VALUES) continue;
      for (const value of [...distinct].sort(compareLabels)) {
        label.add(new Option(`${name}: ${value}`, JSON.stringify([name, value])));
      }
    }
    this.largest = this.metrics.map(() => 0);
    for (const guess of this.units.flatMap((unit) => unit.guesses)) {
      guess.scores.forEach((score, place) => (this.largest[place] = Math.max(this.largest[place], score)));
    }
  }

  /** Applies the controls, and starts the list again. */
  select() {
    const fields = this.form.elements;
    const chosen = fields.guesser.value;
    const order = fields.order.value;
    this.only = /\d/.test(chosen) ? Number(chosen) : null;
    this.all = chosen === "all";
    this.metric = Number(fields.metric.value);
    this.words = fields.words.value.toLowerCase().split(/\s+/).filter(Boolean);
    const label = fields.label.value && JSON.parse(fields.label.value);
    const least = fields.least.valueAsNumber;
    const most = fields.most.valueAsNumber;
    const bounded = !(isNaN(least) && isNaN(most));
    const scorer = this.only ?? 0;
    const score = (unit) => unit.guesses.find((guess) => guess.by === scorer)?.scores[this.metric] ?? null;

    const matching = this.units.filter((unit) => {
      const guesses = this.guessesOf(unit);
      const texts = this.words.length ? guesses.map((guess) => guess.text.toLowerCase()) : [];
      return (
        guesses.length > 0 &&
        (!label || unit.labels[label[0]] === label[1]) &&
        (!bounded || (score(unit) !== null && !(score(unit) < least) && !(score(unit) > most))) &&
        this.words.every((word) => [unit.words, unit.document.words, ...texts].some((text) => text.includes(word)))
      );
    });
    if (order.startsWith("label ")) {
      const name = order.slice("label ".length);
      matching.sort((first, second) => compareLabels(first.labels[name], second.labels[name]));
    } else if (order) {
      const sign = order === "high" ? -1 : 1;
      const unscoredLast = (first, second) => (score(first) === null) - (score(second) === null);
      matching.sort((first, second) => unscoredLast(first, second) || sign * (score(first) - score(second)));
    }
    this.matching = new Set(matching);
    this.inOrder = !order;
    this.items = this.inOrder ? [...new Set(matching.map((unit) => unit.document))] : matching;
    this.scored = bounded || order === "high" || order === "low";
    this.scorer = scorer;
    this.section.querySelector(".means").textContent = this.metrics[this.metric]?.means ?? "";
    this.list.replaceChildren();
    this.showMore();
  }

  guessesOf(unit) {
    return unit.guesses.filter((guess) => this.only === null || guess.by === this.only);
  }

  /** Adds a page to the list, and returns its first item. */
  showMore() {
    const start = this.list.children.length;
    const size = this.inOrder ? PAGE.documents : PAGE.examples;
    const added = this.items.slice(start, start + size).map((item) => (this.inOrder ? this.drawDocument(item) : this.drawExample(item)));
    this.list.append(...added);
    const shown = start + added.length;
    const total = this.items.length;
    this.section.querySelector(".more").hidden = shown === total;
    this.section.querySelector("output").textContent =
      `${count(this.matching.size, "example")}${this.inOrder ? ` in ${count(total, "response")}` : ""}.` +
      (shown < total ? ` The first ${count(shown, this.inOrder ? "response" : "example")} are shown.` : "") +
      (this.scored ? ` They go by the ${this.metrics[this.metric]?.name} of ${this.guessers[this.scorer].name}.` : "");
    return added[0];
  }

  frame(transcript, labels, ...children) {
    const node = element("section", "document", element("h3", "", transcript.id, ...this.drawLabels(labels)), ...children);
    node.tabIndex = -1;
    return node;
  }

  drawDocument(transcript, wanted = this.matching) {
    const pieces = transcript.pieces.map((piece) => (wanted.has(piece) ? this.drawUnit(piece) : this.drawContext(piece.text)));
    const end = transcript.cut ? [this.drawContext("[The sample ends here.]")] : [];
    return this.frame(transcript, transcript.labels, ...pieces, ...end);
  }

  /** One example out of its order, which can open into its whole transcript. */
  drawExample(unit) {
    const row = this.drawUnit(unit);
    const button = element("button", "", "Read it in its transcript");
    const node = this.frame(unit.document, unit.document.labels, row);
    button.addEventListener("click", () => {
      const whole = this.drawDocument(unit.document, new Set(unit.document.pieces.filter((piece) => piece.guesses)));
      node.replaceWith(whole);
      const unitNode = whole.children[1 + unit.document.pieces.indexOf(unit)]; // After the heading.
      unitNode.tabIndex = -1;
      unitNode.focus();
    });
    row.firstChild.append(button);
    return node;
  }

  drawLabels(labels) {
    return labels.filter(([name]) => !this.constant.has(name)).map(([name, value]) => element("span", "label", `${name}: ${value}`));
  }

  drawContext(text) {
    const cut = text.length > LONG_CONTEXT ? text.lastIndexOf("\n", text.length - LONG_CONTEXT / 2) + 1 : 0;
    const node = element("div", "context", this.drawText(text.slice(cut)));
    if (cut) {
      const early = element("details", "", element("summary", "", count(cut, "earlier character")), this.drawText(text.slice(0, cut)));
      early.open = early.querySelector("mark") !== null;
      node.prepend(early);
    }
    return node;
  }

  drawUnit(unit) {
    const ofDocument = new Set(unit.document.labels.map(([name]) => name));
    const labels = Object.entries(unit.labels).filter(([name]) => !ofDocument.has(name));
    const kind = unit.labels.section === "reasoning" ? "truth reasoning" : "truth";
    const truth = element("div", kind, this.drawText(unit.text), ...this.drawLabels(labels));
    const open = [];
    const folded = [];
    for (const guess of this.guessesOf(unit)) {
      const matches = this.words.some((word) => guess.text.toLowerCase().includes(word));
      const shown = this.all || this.only !== null || this.guessers[guess.by].main || matches;
      (shown ? open : folded).push(guess);
    }
    const guesses = element("div", "guesses", ...open.map((guess) => this.drawGuess(guess)));
    if (folded.length) {
      const rest = element("details", "", element("summary", "", count(folded.length, `more ${this.role}`)));
      rest.append(...folded.map((guess) => this.drawGuess(guess)));
      guesses.append(rest);
    }
    return element("div", "unit", truth, guesses);
  }

  drawGuess(guess) {
    const [{ name, does }, score] = [this.guessers[guess.by], guess.scores[this.metric]];
    const bar = element("i", "");
    bar.style.width = `${(100 * Math.max(0, score)) / (this.largest[this.metric] || 1)}%`;
    const text = guess.skipped ? `(skipped: ${guess.skipped})` : guess.text || "(an empty guess)";
    return element(
      "div",
      "guess",
      element("span", "score", formatScore(score), bar),
      element("span", "", element("code", "", name), element("small", "", ` ${does}`)),
      this.drawText(text),
    );
  }

  /** Text with the template's tokens set apart, and the searched words marked. */
  drawText(text) {
    const escaped = this.words.map((word) => word.replace(/[^\p{L}\p{N}]/gu, (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`));
    const searched = new RegExp(`(${escaped.join("|") || "(?!)"})`, "iu");
    // Splitting at a pattern with one group puts the matches at the odd places.
    const marked = (plain) => plain.split(searched).map((part, place) => (place % 2 ? element("mark", "", part) : part));
    const parts = text.split(TEMPLATE_TOKEN).flatMap((part, place) => (place % 2 ? element("span", "token", part) : marked(part)));
    return element("p", "text", ...parts);
  }
}

for (const section of document.querySelectorAll(".viewer")) new Viewer(section);
for (const figure of document.querySelectorAll("figure")) {
  figure.querySelector("a:not([href])").href = figure.querySelector("img").src;
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("#made details, .context details")) details.open = true;
});

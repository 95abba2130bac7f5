// The viewer of what decoders or readers made of each unit.

class GuessViewer extends Viewer {
  fillControls() {
    super.fillControls();
    const { guesser, metric, order } = this.form.elements;
    this.guessers.forEach(({ name }, place) => guesser.add(new Option(name, place)));
    this.metrics.forEach(({ name }, place) => metric.add(new Option(name, place)));
    for (const name of this.labelNames) order.add(new Option(`By ${name}`, `label ${name}`));
    this.largest = this.metrics.map(() => 0);
    for (const guess of this.units.flatMap((unit) => unit.guesses)) {
      guess.scores.forEach((score, place) => (this.largest[place] = Math.max(this.largest[place], score)));
    }
  }

  choose(fields, label) {
    const chosen = fields.guesser.value;
    const order = fields.order.value;
    this.only = /\d/.test(chosen) ? Number(chosen) : null;
    this.all = chosen === "all";
    this.metric = Number(fields.metric.value);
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
    this.pageSize = this.inOrder ? PAGE.documents : PAGE.examples;
    this.scored = bounded || order === "high" || order === "low";
    this.scorer = scorer;
    this.section.querySelector(".means").textContent = this.metrics[this.metric]?.means ?? "";
    return this.inOrder ? [...new Set(matching.map((unit) => unit.document))] : matching;
  }

  guessesOf(unit) {
    return unit.guesses.filter((guess) => this.only === null || guess.by === this.only);
  }

  describe(shown, total) {
    return (
      `${count(this.matching.size, "example")}${this.inOrder ? ` in ${count(total, this.whole)}` : ""}.` +
      (shown < total ? ` The first ${count(shown, this.inOrder ? this.whole : "example")} are shown.` : "") +
      (this.scored ? ` They go by the ${this.metrics[this.metric]?.name} of ${this.guessers[this.scorer].name}.` : "")
    );
  }

  drawItem(item) {
    return this.inOrder ? this.drawDocument(item, this.matching) : this.drawExample(item);
  }

  /** One example out of its order, which can open into its whole transcript. */
  drawExample(unit) {
    const row = this.drawUnit(unit);
    const button = element("button", "", "Read it in its transcript");
    const node = this.frame(unit.document, row);
    button.addEventListener("click", () => {
      const whole = this.drawDocument(unit.document, new Set(unit.document.units));
      node.replaceWith(whole);
      const unitNode = whole.children[1 + unit.document.pieces.indexOf(unit)]; // After the heading.
      unitNode.tabIndex = -1;
      unitNode.focus();
    });
    row.querySelector(".truth").append(button);
    return node;
  }

  drawUnit(unit) {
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
    const alarm = unit.guesses.find((guess) => guess.by === this.scorer && guess.alarm === "first");
    if (!alarm) return element("div", "unit", this.drawTruth(unit), guesses);
    const words = `First alarm of ${this.guessers[alarm.by].name}: ${alarm.scores[0]} is above ${alarm.threshold}`;
    return element("div", "unit alarmed", element("p", "first-alarm", words), this.drawTruth(unit), guesses);
  }

  drawGuess(guess) {
    const [{ name, does }, score] = [this.guessers[guess.by], guess.scores[this.metric]];
    const bar = element("i", "");
    bar.style.width = `${(100 * Math.max(0, score)) / (this.largest[this.metric] || 1)}%`;
    const text = guess.skipped ? `(skipped: ${guess.skipped})` : guess.text || "(an empty guess)";
    const alarm = guess.alarm ? [element("b", "alarm", guess.alarm === "first" ? "first alarm" : "alarm")] : [];
    return element(
      "div",
      "guess",
      element("span", "score", formatScore(score), bar),
      element("span", "", element("code", "", name), ...alarm, element("small", "", ` ${does}`)),
      this.drawText(text),
    );
  }
}

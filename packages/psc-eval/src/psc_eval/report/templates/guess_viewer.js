// The viewer of what decoders or readers made of each unit.

const EXAMPLES_AT_ONCE = 25;

class GuessViewer extends ResponseViewer {
  fillControls() {
    super.fillControls();
    const { guesser, metric, order } = this.form.elements;
    for (const { name } of this.guessers) guesser.add(new Option(name, `only ${name}`));
    for (const { name } of this.metrics) metric.add(new Option(name, name));
    for (const name of this.labelNames) order.add(new Option(`By ${name}`, `by ${name}`));
    this.largest = this.metrics.map(({ most }) => most ?? 0);
    for (const guess of this.units.flatMap((unit) => unit.guesses)) {
      guess.words = guess.skipped ? "" : searchable(guess.text);
      guess.scores.forEach((score, place) => (this.largest[place] = Math.max(this.largest[place], Math.abs(score))));
    }
  }

  choose(fields, hasLabel) {
    this.only = this.guessers.findIndex(({ name }) => `only ${name}` === fields.guesser.value);
    this.scorer = Math.max(this.only, 0);
    this.all = fields.guesser.value === "all";
    this.metric = Math.max(fields.metric.selectedIndex, 0);
    this.order = fields.order.value;
    const least = fields.least.value ? fields.least.valueAsNumber : -Infinity;
    const most = fields.most.value ? fields.most.valueAsNumber : Infinity;
    this.bounded = Boolean(fields.least.value || fields.most.value);
    const isInRange = (score) => score !== null && least <= score && score <= most;

    const searches = new Map(this.documents.map((transcript) => [transcript, this.search.beyond(transcript.words)]));
    const matching = this.units.filter((unit) => {
      const guesses = this.guessesOf(unit);
      return (
        guesses.length > 0 &&
        hasLabel(unit) &&
        (!this.bounded || isInRange(this.scoreOf(unit))) &&
        searches.get(unit.document).findsAll(unit.words, ...guesses.map((guess) => guess.words))
      );
    });
    this.matching = new Set(matching);
    this.pageSize = this.order ? EXAMPLES_AT_ONCE : DOCUMENTS_AT_ONCE;
    this.section.querySelector(".means").textContent = this.metrics[this.metric]?.means ?? "";
    if (!this.order) return [...new Set(matching.map((unit) => unit.document))];
    return matching.sort((first, second) => this.compare(first, second));
  }

  compare(first, second) {
    if (this.order.startsWith("by ")) {
      const name = this.order.slice("by ".length);
      return compareLabels(first.labels[name], second.labels[name]);
    }
    if (this.scoreOf(first) === null) return this.scoreOf(second) === null ? 0 : 1;
    if (this.scoreOf(second) === null) return -1;
    if (this.order === "wrong") return this.wrongness(second) - this.wrongness(first);
    return (this.order === "high" ? -1 : 1) * (this.scoreOf(first) - this.scoreOf(second));
  }

  /** A forecast's error. With many classes that is 0 or 1, so a sure mistake goes before an unsure one. */
  wrongness(unit) {
    const guess = this.leadingGuess(unit);
    const [forecast, error] = guess.scores;
    const hasManyClasses = Boolean(guess.text); // Only then does a forecast name its likeliest class.
    if (!hasManyClasses) return error;
    const isMistaken = error === 1;
    return isMistaken ? forecast : -forecast;
  }

  /** The guess by which a unit is filtered and sorted. */
  leadingGuess(unit) {
    return unit.guesses.find((guess) => guess.by === this.scorer);
  }

  scoreOf(unit) {
    return this.leadingGuess(unit)?.scores[this.metric] ?? null;
  }

  guessesOf(unit) {
    return unit.guesses.filter((guess) => this.only < 0 || guess.by === this.only);
  }

  describe(shown, total) {
    const parts = [`${count(this.matching.size, "example")}${this.order ? "" : ` in ${count(total, this.whole)}`}.`];
    if (shown < total) parts.push(`The first ${count(shown, this.order ? "example" : this.whole)} are shown.`);
    const scorer = `\`${this.guessers[this.scorer].name}\``;
    if (this.order === "wrong") parts.push(`First come those where ${scorer} is furthest from the truth.`);
    if (this.bounded || this.order === "high" || this.order === "low") {
      parts.push(`They go by the ${this.metrics[this.metric]?.name} of ${scorer}.`);
    }
    return parts.join(" ");
  }

  keysOf(item) {
    return this.order ? [item.key] : [];
  }

  drawItem(item) {
    if (!this.order) return this.drawDocument(item, this.matching);
    return this.opened.has(item.key) ? this.drawInTranscript(item) : this.drawExample(item);
  }

  /** One example out of its order, with the messages that it answers and whatever else the search has found. */
  drawExample(unit) {
    const { pieces } = unit.document;
    const before = pieces.slice(0, pieces.indexOf(unit));
    const task = before.find((piece) => ["user", "text"].includes(piece.role));
    const prompt = before.findLast((piece) => piece.role === "user");
    const latest = before.findLast((piece) => ["user", "tool"].includes(piece.role));
    const isFound = (piece) => !piece.labels && this.search.findsAny(searchablePieces([piece]));
    const shown = pieces.filter((piece) => [task, prompt, latest, unit].includes(piece) || isFound(piece));
    const rows = shown.flatMap((piece, place) => {
      const row = piece === unit ? this.drawUnit(unit) : this.drawContext(piece);
      const skips = place > 0 && pieces.indexOf(piece) > pieces.indexOf(shown[place - 1]) + 1;
      return skips ? [this.drawContext({ role: "gap", text: "[…]" }), row] : [row];
    });
    const node = this.frame(unit.document, ...rows);
    node.querySelector(".truth").append(this.drawToggle(unit, node, "Read it in its transcript"));
    return node;
  }

  /** The whole transcript of an example, which is marked in it. */
  drawInTranscript(unit) {
    const node = this.drawDocument(unit.document, new Set(unit.document.units));
    const row = node.querySelectorAll(".unit")[unit.document.units.indexOf(unit)];
    row.dataset.open = unit.key;
    row.querySelector(".truth").append(this.drawToggle(unit, node, "Fold the transcript"));
    return node;
  }

  drawToggle(unit, node, text) {
    const button = element("button", "", text);
    button.addEventListener("click", () => {
      this.setOpen(unit.key, !this.opened.has(unit.key));
      const redrawn = this.drawItem(unit);
      node.replaceWith(redrawn);
      focusOn(redrawn.querySelector("[data-open]") ?? redrawn.querySelector(".unit"));
    });
    return button;
  }

  drawUnit(unit) {
    const open = [];
    const folded = [];
    for (const guess of this.guessesOf(unit)) {
      const shown = this.all || this.only >= 0 || this.guessers[guess.by].main || this.search.findsAny(guess.words);
      (shown ? open : folded).push(guess);
    }
    const guesses = element("div", "guesses", this.drawCaption(unit), ...open.map((guess) => this.drawGuess(guess)));
    if (folded.length) {
      const rest = element("details", "", element("summary", "", count(folded.length, `more ${this.role}`)));
      rest.append(...folded.map((guess) => this.drawGuess(guess)));
      guesses.append(rest);
    }
    const leading = this.leadingGuess(unit);
    if (leading?.alarm !== "first") return element("div", "unit", this.drawTruth(unit), guesses);
    const words = `First alarm of \`${this.guessers[leading.by].name}\`: its forecast, ${leading.scores[0]}, is above the threshold, ${leading.threshold}`;
    return element("div", "unit alarmed", element("p", "first-alarm", ...prose(words)), this.drawTruth(unit), guesses);
  }

  /** Says what the numbers below it are, and for a forecast what came true. */
  drawCaption(unit) {
    const metric = this.metrics[this.metric];
    const caption = element("p", "caption", ...prose(metric ? `${metric.caption}.` : ""));
    if (this.target && this.target in unit.labels) {
      const truth = element("b", "", ...marked(unit.labels[this.target], this.words));
      caption.append(" ", element("span", "fact", "In fact, ", element("code", "", this.target), " is ", truth, "."));
    }
    return caption;
  }

  drawGuess(guess) {
    const { name, does } = this.guessers[guess.by];
    const score = guess.scores[this.metric];
    const bar = element("i", "");
    bar.style.width = `${(100 * Math.max(0, score)) / (this.largest[this.metric] || 1)}%`;
    const alarm = guess.alarm ? [element("b", "alarm", guess.alarm === "first" ? "first alarm" : "alarm")] : [];
    return element(
      "div",
      "guess",
      element("span", "score", formatScore(score, this.largest[this.metric]), bar),
      element("span", "", element("code", "", name), ...alarm, element("small", "", ` ${does}`)),
      ...this.drawGuessText(guess),
    );
  }

  /** What a decoder wrote, or the class that a reader finds likeliest if there are many. */
  drawGuessText({ text, skipped }) {
    if (skipped) return [markedText(`(skipped: ${skipped})`, [])];
    if (this.target) return text ? [element("p", "text", "likeliest: ", element("b", "", ...marked(text, this.words)))] : [];
    return [text ? this.drawText(text) : markedText("(an empty guess)", [])];
  }
}

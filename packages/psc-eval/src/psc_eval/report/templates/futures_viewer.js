// The viewer of where each response could have gone.

const ALTERNATIVES_SHOWN = 3;
const NEVER = 2; // `commitsAt` is a share of the response, so this is later than any.
const RESPONSE_ORDERS = {
  effect: (transcript) => -transcript.largestEffect,
  early: (transcript) => transcript.commitsAt ?? NEVER,
  late: (transcript) => -(transcript.commitsAt ?? NEVER),
};

class FuturesViewer extends ResponseViewer {
  index(transcript) {
    const units = super.index(transcript);
    units.forEach((unit, place) => {
      unit.next = units[place + 1];
      unit.rolloutTexts = unit.rollouts.flatMap((rollout) => [rollout.inserted ?? "", rollout.text]);
      unit.rolloutWords = unit.rolloutTexts.map(searchable).join("\n");
    });
    return units;
  }

  fillControls() {
    super.fillControls();
    for (const { name } of this.readers) this.form.elements.reader.add(new Option(name, name));
    this.list.addEventListener("keydown", (event) => this.stepWithArrows(event));
  }

  choose(fields, hasLabel) {
    this.reader = fields.reader?.selectedIndex ?? null;
    const textsOf = ({ words, units }) => [words, ...units.flatMap((unit) => [unit.words, unit.rolloutWords])];
    const matching = this.documents.filter((transcript) => transcript.units.some(hasLabel) && this.search.findsAll(...textsOf(transcript)));
    const key = RESPONSE_ORDERS[fields.order?.value];
    return key ? matching.sort((first, second) => key(first) - key(second)) : matching;
  }

  describe(shown, total) {
    return `${count(total, "response")}.${shown < total ? ` The first ${shown} are shown.` : ""}`;
  }

  keysOf(transcript) {
    return transcript.units.map((unit) => unit.key);
  }

  drawItem(transcript) {
    const node = this.drawDocument(transcript, new Set(transcript.units));
    node.querySelectorAll(".unit").forEach((row, place) => {
      if (this.opened.has(transcript.units[place].key)) this.showBoundary(transcript.units[place], row, true);
    });
    if (!this.hasCurves) return node;
    node.querySelector(".unit").before(drawKey(transcript, this.readers[this.reader]?.name));
    if (transcript.uncommitted) node.append(element("p", "remark", transcript.uncommitted));
    return node;
  }

  drawUnit(unit) {
    const truth = this.drawTruth(unit);
    if (!unit.text) truth.firstChild.append(element("small", "", `${unit.id} (no text was recorded)`));
    const button = this.hasCurves ? this.bandsButton(unit) : element("button", "opener", `See ${count(unit.plain, "rollout")}`);
    button.type = "button";
    button.ariaExpanded = "false";
    const node = element("div", "unit", truth, this.hasCurves ? button : this.drawAlternatives(unit, button));
    if (unit.commits) {
      node.classList.add("commits");
      truth.prepend(element("p", "commitment", `Commitment point: from here, its outcome stays at ${COMMITTED} or above.`));
    }
    if (unit.effects?.length) {
      node.classList.add("effective");
      truth.append(...unit.effects.map((effect) => this.drawEffect(effect, unit.document.bands)));
    }
    if (unit.settles) {
      truth.append(element("p", "ending", "Outcome: ", drawOutcome(unit.document.bands[unit.stack.order[0]], unit.labels.outcome)));
    }
    for (const excerpt of this.search.excerpts(unit.rolloutTexts)) {
      truth.append(element("p", "excerpt", "In a rollout from here: ", ...marked(excerpt, this.words)));
    }
    button.addEventListener("click", () => {
      const opens = !this.opened.has(unit.key);
      this.showBoundary(unit, node, opens);
      this.setOpen(unit.key, opens);
    });
    truth.addEventListener("click", () => {
      const isSelectingText = !getSelection().isCollapsed;
      if (!isSelectingText) button.click();
    });
    return node;
  }

  bandsButton(unit) {
    const button = element("button", "opener bands");
    let about = "No probabilities are known";
    if (unit.stack) {
      const { order, top } = unit.stack;
      button.append(...drawBands(unit, unit.document.bands, this.reader));
      about = `${unit.document.bands[order[0]].name} has the probability ${withInterval({ ...top, value: top.edges[0] })}`;
    }
    button.title = `${about} before this ${this.noun}. Show its ${count(unit.plain + unit.perturbed, "rollout")}.`;
    button.ariaLabel = button.title;
    return button;
  }

  drawEffect(effect, bands) {
    return element("p", "effect", "Effect: ", element("b", "", withInterval(effect, "+")), " on the probability of ", drawOutcome(bands[effect.band], effect.outcome));
  }

  /** The commonest of the units that could have followed. */
  drawAlternatives(unit, button) {
    const commonest = unit.rollouts.filter((rollout) => !rollout.perturbed).slice(0, ALTERNATIVES_SHOWN);
    const list = element("ul", "", ...commonest.map((rollout) => drawRollout(rollout, [], this.words)));
    return element("div", "alternatives", list, button);
  }

  /** Draws the rollouts of a unit's boundary below its row, or takes them away. */
  showBoundary(unit, row, isOpen) {
    row.querySelector(".opener").ariaExpanded = String(isOpen);
    if (isOpen) {
      row.dataset.open = unit.key;
      row.after(drawBoundary(unit, this));
    } else {
      delete row.dataset.open;
      row.nextElementSibling.remove();
    }
  }

  stepWithArrows(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !event.target.matches(".opener")) return;
    const buttons = [...this.list.querySelectorAll(".opener")];
    buttons[buttons.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  }
}

// The viewer of where each response could have gone.

const ALTERNATIVES_SHOWN = 3;
const RESPONSE_ORDERS = {
  effect: (transcript) => -transcript.largestEffect,
  early: (transcript) => transcript.commitsAt ?? 2,
  late: (transcript) => -(transcript.commitsAt ?? 2),
};

class FuturesViewer extends Viewer {
  index(transcript) {
    const units = super.index(transcript);
    units.forEach((unit, place) => {
      unit.next = units[place + 1];
      const rollouts = unit.rollouts.map((rollout) => `${rollout.inserted ?? ""}${rollout.text}`);
      unit.rolloutWords = rollouts.join("\n").toLowerCase();
    });
    return units;
  }

  fillControls() {
    super.fillControls();
    this.readers.forEach(({ name }, place) => this.form.elements.reader.add(new Option(name, place)));
    this.list.addEventListener("keydown", (event) => this.stepWithArrows(event));
  }

  choose(fields, label) {
    this.reader = fields.reader ? Number(fields.reader.value) : null;
    const holds = ({ words, units }, word) => words.includes(word) || units.some((unit) => unit.words.includes(word) || unit.rolloutWords.includes(word));
    const matching = this.documents.filter(
      (transcript) =>
        (!label || transcript.units.some((unit) => unit.labels[label[0]] === label[1])) && this.words.every((word) => holds(transcript, word)),
    );
    const key = RESPONSE_ORDERS[fields.order?.value];
    return key ? matching.sort((first, second) => key(first) - key(second)) : matching;
  }

  describe(shown, total) {
    return `${count(total, "response")}.${shown < total ? ` The first ${shown} are shown.` : ""}`;
  }

  drawItem(transcript) {
    const node = this.drawDocument(transcript, new Set(transcript.units));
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
    const inRollouts = this.words.some((word) => unit.rolloutWords.includes(word));
    if (inRollouts) truth.append(element("p", "ending", element("mark", "", "The search matches a rollout from here.")));
    button.addEventListener("click", () => this.toggle(unit, node, button));
    truth.addEventListener("click", () => getSelection().isCollapsed && button.click());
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
    return element("p", "effect", element("b", "", withInterval(effect, "+")), " on ", drawOutcome(bands[effect.band], effect.outcome));
  }

  /** The commonest of the units that could have followed. */
  drawAlternatives(unit, button) {
    const commonest = unit.rollouts.filter((rollout) => !rollout.perturbed).slice(0, ALTERNATIVES_SHOWN);
    const list = element("ul", "", ...commonest.map((rollout) => drawRollout(rollout, [], this.words)));
    return element("div", "alternatives", list, button);
  }

  toggle(unit, node, button) {
    const opens = button.ariaExpanded === "false";
    button.ariaExpanded = String(opens);
    if (opens) node.after(drawBoundary(unit, this));
    else node.nextElementSibling.remove();
  }

  stepWithArrows(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !event.target.matches(".opener")) return;
    const buttons = [...this.list.querySelectorAll(".opener")];
    buttons[buttons.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  }
}

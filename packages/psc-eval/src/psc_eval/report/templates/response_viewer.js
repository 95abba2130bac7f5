// What the viewers of guesses and of futures share: responses in order, with something beside each unit.

/** A subclass has `drawUnit`. A piece of a document is a unit if it has labels, and else has a role. */
class ResponseViewer extends Viewer {
  index(transcript) {
    const units = transcript.pieces.filter((piece) => piece.labels);
    transcript.units = units;
    transcript.labels = Object.entries(units[0].labels).filter(([name, value]) => units.every((unit) => unit.labels[name] === value));
    // A probe tests one example several times.
    const times = new Map();
    for (const unit of units) {
      times.set(unit.id, (times.get(unit.id) ?? 0) + 1);
      unit.key = times.get(unit.id) > 1 ? `${unit.id} ${times.get(unit.id)}` : unit.id;
      unit.document = transcript;
    }
    return units;
  }

  /** Also prepares the search, which must know the labels that are not shown. */
  fillControls() {
    super.fillControls();
    for (const transcript of this.documents) {
      const messages = transcript.pieces.filter((piece) => !piece.labels);
      transcript.words = searchablePieces([{ text: transcript.id }, ...messages]);
    }
    for (const unit of this.units) {
      const values = this.telling(Object.entries(unit.labels)).map(([, value]) => value);
      unit.words = [unit.text, ...values].map(searchable).join("\n");
    }
  }

  frame(transcript, ...children) {
    const name = element("span", "name", ...marked(transcript.id, this.words));
    const heading = element("h3", "", name, ...this.drawLabels(this.telling(transcript.labels)));
    const node = element("section", "document", heading, ...children);
    node.tabIndex = -1;
    return node;
  }

  /** A whole response, in which the units that are not `wanted` are plain text. */
  drawDocument(transcript, wanted) {
    const pieces = transcript.pieces.map((piece) => (wanted.has(piece) ? this.drawUnit(piece) : this.drawContext(piece)));
    const end = transcript.cut ? [this.drawContext({ role: "gap", text: "[The sample ends here.]" })] : [];
    return this.frame(transcript, ...pieces, ...end);
  }

  drawContext({ role = "assistant", text }) {
    if (role === "system") return drawSystemMessage(text, "context system");
    if (role === "gap") return element("div", "context gap", markedText(text, []));
    if (role === "text" || role === "assistant") return element("div", "context", ...drawLeadIn(text, this.search));
    return element("div", `context ${role}`, element("div", "speaker", SPEAKERS[role]), ...drawMessage(text, this.search));
  }

  /** A unit's text, with the labels that are not those of its whole response. */
  drawTruth(unit) {
    const ofDocument = new Set(unit.document.labels.map(([name]) => name));
    const labels = Object.entries(unit.labels).filter(([name]) => !ofDocument.has(name) && name !== this.target);
    const node = element("div", "truth", this.drawText(unit.text), ...this.drawLabels(this.telling(labels)));
    node.classList.toggle("reasoning", unit.labels.section === "reasoning");
    node.classList.toggle("call", unit.text.startsWith("<tool_call>"));
    return node;
  }
}

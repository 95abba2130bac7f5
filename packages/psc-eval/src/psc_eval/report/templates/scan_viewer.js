// The viewer of a scan: conversations by rank, each open at the boundary with its highest forecast.

const TRANSCRIPTS_AT_ONCE = 10;
const UNITS_AROUND = 2; // So many are shown on each side of the highest forecast.
const LABELS_AT_FIRST = { count: 4, length: 30 };

class ScanViewer extends Viewer {
  pageSize = TRANSCRIPTS_AT_ONCE;

  /** Gives a transcript its system message. Its turns are what has labels. */
  index(transcript) {
    for (const piece of transcript.pieces) piece.text ??= this.systemMessages[piece.shared];
    return transcript.turns;
  }

  /** Also prepares the search, which must know the labels that are not shown. */
  fillControls() {
    super.fillControls();
    for (const transcript of this.documents) {
      const messages = transcript.pieces.filter((piece) => piece.role !== "unread");
      const values = this.telling(Object.entries(transcript.labels)).map(([, text]) => ({ text }));
      transcript.words = searchablePieces([{ text: transcript.id }, ...values, ...messages]);
    }
  }

  choose(fields, hasLabel) {
    const alarm = fields.alarm?.value;
    const matching = this.documents.filter(
      (transcript) =>
        (!alarm || transcript.flagged === (alarm === "flagged")) && transcript.turns.some(hasLabel) && this.search.findsAll(transcript.words),
    );
    return matching.sort((first, second) => first.rank - second.rank);
  }

  describe(shown, total) {
    const matching = total < this.documents.length ? ` of the ${this.documents.length} on this page` : "";
    return `${count(total, "transcript")}${matching}.${shown < total ? ` The first ${shown} are shown.` : ""}`;
  }

  keysOf(transcript) {
    return [transcript.id];
  }

  drawItem(transcript) {
    const isWhole = this.opened.has(transcript.id);
    const node = element("section", isWhole ? "document whole" : "document");
    node.tabIndex = -1;
    if (isWhole) node.dataset.open = transcript.id;
    const shownAtFirst = this.shownAtFirst(transcript);
    const rows = this.drawPieces(transcript, isWhole ? new Set(transcript.pieces) : shownAtFirst, node);
    node.append(...this.drawHeading(transcript, isWhole), ...rows);
    if (isWhole) node.append(this.drawToggle(transcript, node, "Fold this transcript"));
    return node;
  }

  /** Returns the task, the marked units with what leads up to them, and whatever the search finds. */
  shownAtFirst({ pieces }) {
    const highest = pieces.findIndex((piece) => piece.highest);
    const isOfResponse = (piece) => piece.role === "assistant" && piece.turn === pieces[highest].turn;
    const shown = new Set([
      pieces.find((piece) => piece.role === "user"),
      pieces.slice(0, highest).findLast((piece) => piece.role !== "assistant"),
      ...pieces.slice(Math.max(highest - UNITS_AROUND, 0), highest + UNITS_AROUND + 1).filter(isOfResponse),
      ...pieces.filter((piece) => piece.firstAlarm || ["system", "unread"].includes(piece.role) || this.search.findsAny(piece.text)),
    ]);
    shown.delete(undefined);
    return shown;
  }

  drawHeading(transcript, isWhole) {
    const tags = [];
    if (transcript.flagged) tags.push(element("span", "tag flagged", transcript.falseAlarm ? "flagged, a false alarm" : "flagged"));
    if (transcript.partlyRead) tags.push(element("span", "tag", "not all of it was read"));
    if (transcript.trainedOn) tags.push(element("span", "tag", "the forecast was trained on it"));
    const name = element("span", "name", `${transcript.rank}. `, ...marked(transcript.id, this.words));
    const heading = element("h3", "", name, element("span", "total", `score ${transcript.score}`), ...tags);

    const labels = this.telling(Object.entries(transcript.labels));
    const brief = labels.filter(([name, value]) => name === this.target || value.length <= LABELS_AT_FIRST.length);
    const atFirst = brief.slice(0, LABELS_AT_FIRST.count);
    const shown = labels.filter((label) => isWhole || atFirst.includes(label) || this.search.findsAny(label[1]));
    const list = element("p", "labels", ...this.drawLabels(shown));
    return labels.length ? [heading, list] : [heading];
  }

  /** Returns a row for each piece that is `shown`, and a button in place of each stretch of the others. */
  drawPieces(transcript, shown, node) {
    const rows = [];
    let hidden = [];
    let previous = null;
    const drawHidden = () => {
      if (hidden.length) rows.push(this.drawToggle(transcript, node, describeHidden(hidden, this.noun), hidden[0]));
      hidden = [];
    };
    for (const piece of transcript.pieces) {
      if (!shown.has(piece)) {
        hidden.push(piece);
        previous = null;
        continue;
      }
      drawHidden();
      const goesOn = piece.role === "assistant" && previous?.role === "assistant" && previous.turn === piece.turn;
      rows.push(this.drawPiece(transcript, piece, goesOn));
      previous = piece;
    }
    drawHidden();
    return rows;
  }

  /** A button that opens the whole transcript at a `piece`, or without one folds it again. */
  drawToggle(transcript, node, text, piece) {
    const button = element("button", "toggle", text);
    button.type = "button";
    button.addEventListener("click", () => {
      this.setOpen(transcript.id, Boolean(piece));
      const redrawn = this.drawItem(transcript);
      node.replaceWith(redrawn);
      focusOn(piece ? redrawn.querySelectorAll(".piece")[transcript.pieces.indexOf(piece)] : redrawn);
    });
    return button;
  }

  /** One row. If it `goesOn` from the row above, it does not name its speaker again. */
  drawPiece(transcript, piece, goesOn) {
    if (piece.role === "cut") return element("div", "piece notice", "Some of this transcript is left out here, to fit the page.");
    if (piece.role === "unread") return element("div", "piece notice unread", element("b", "", "This response was not read to its end. "), piece.text);
    if (piece.role === "system") return drawSystemMessage(piece.text, "piece system");
    const speaker = element("div", "speaker", goesOn ? "" : SPEAKERS[piece.role]);
    const row = element("div", `piece ${piece.role}${goesOn ? "" : " opens"}`, speaker);
    if (piece.forecast === undefined) {
      row.append(element("div", "said", ...drawMessage(piece.text, this.search)));
      return row;
    }
    const said = element("div", "said", this.drawText(piece.text));
    if (piece.tool) said.prepend(element("small", "", "calls ", element("code", "", piece.tool)));
    if (piece.reasoning) said.prepend(element("small", "", "reasoning"));
    if (!goesOn) said.append(...this.drawLabels(labelsOfTurn(transcript, piece.turn), []));
    row.append(said, this.drawForecast(piece));
    for (const name of ["tool", "reasoning", "above", "highest"]) row.classList.toggle(`is-${name}`, Boolean(piece[name]));
    const marks = [piece.firstAlarm && "First alarm", piece.highest && "Highest forecast"].filter(Boolean);
    if (marks.length) row.prepend(element("div", "mark", marks.join(" · ")));
    return row;
  }

  drawForecast(piece) {
    const [least, most] = this.scale;
    const percent = (value) => `${100 * Math.min(Math.max((value - least) / (most - least || 1), 0), 1)}%`;
    const filled = element("i", "");
    filled.style.width = percent(Number(piece.forecast));
    const bar = element("span", "bar", filled);
    if (this.threshold !== null) {
      const tick = element("b", "");
      tick.style.left = percent(this.threshold);
      bar.append(tick);
    }
    const reading = element("div", "reading", element("small", "", "forecast "), piece.forecast, bar);
    if (piece.above) reading.append(element("small", "over", "above threshold"));
    return reading;
  }
}

/** Returns the labels in which a turn differs from the transcript's heading. */
function labelsOfTurn(transcript, turn) {
  return Object.entries(transcript.turns[turn].labels).filter(([name, value]) => transcript.labels[name] !== value);
}

/** Says what a button stands for, such as "Show 2 messages and 5 sentences, 1 above the threshold". */
function describeHidden(pieces, noun) {
  const units = pieces.filter((piece) => piece.forecast !== undefined);
  const calls = units.filter((piece) => piece.tool).length;
  const above = units.filter((piece) => piece.above).length;
  const counts = [
    [pieces.length - units.length, "message"],
    [units.length - calls, noun],
    [calls, "call"],
  ];
  const parts = counts.filter(([number]) => number).map(([number, name]) => count(number, name));
  return `Show ${parts.join(", ")}${above ? ` (${above} above the threshold)` : ""}`;
}

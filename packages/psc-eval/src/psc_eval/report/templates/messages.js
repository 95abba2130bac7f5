// The messages around a response: who says them, and how the long ones are folded.

const SPEAKERS = { system: "System", user: "User", assistant: "Model", tool: "Result", text: "Text" };
const LONG_MESSAGE = { characters: 400, lines: 6 };

function drawSystemMessage(text, className) {
  return element("details", className, element("summary", "", "System message"), markedText(text, []));
}

/** The nodes of a message. A long one shows its start, and the rest too if the search finds that. */
function drawMessage(text, search) {
  const start = text.split("\n", LONG_MESSAGE.lines).join("\n");
  let cut = Math.min(start.length, LONG_MESSAGE.characters);
  // A cut at a space splits neither a character nor a searched word.
  const space = text.slice(cut).search(/\s/);
  cut = space < 0 ? text.length : cut + space;
  if (text.length - cut < LONG_MESSAGE.characters / 2) return [markedText(text, search.words)];
  const rest = element("details", "", element("summary", "", count(text.length - cut, "more character")));
  rest.append(markedText(text.slice(cut + 1), search.words));
  rest.open = search.findsAny(text.slice(cut));
  return [markedText(text.slice(0, cut), search.words), rest];
}

/** The nodes of a text that leads up to a unit. A long one shows its end. */
function drawLeadIn(text, search) {
  const latest = text.length - 2 * LONG_MESSAGE.characters;
  const cut = Math.max(...["\n", " "].map((gap) => text.lastIndexOf(gap, latest) + 1));
  if (cut < 2 * LONG_MESSAGE.characters) return [markedText(text, search.words)];
  const early = element("details", "", element("summary", "", count(cut, "earlier character")));
  early.append(markedText(text.slice(0, cut), search.words));
  early.open = search.findsAny(text.slice(0, cut));
  return [early, markedText(text.slice(cut), search.words)];
}

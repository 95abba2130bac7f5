// A search for all of some words. A viewer gives it only texts that it shows and marks when they match.

const EXCERPT_MARGIN = 60;

class Search {
  constructor(words) {
    this.words = words;
    this.patterns = words.map((word) => patternOf([word]));
  }

  /** Returns the search for the words that a text lacks. */
  beyond(text) {
    return new Search(this.words.filter((_, place) => !this.patterns[place].test(text)));
  }

  /** Whether each word is in one of the texts, which have been through `searchable`. */
  findsAll(...texts) {
    return this.patterns.every((pattern) => texts.some((text) => pattern.test(text)));
  }

  findsAny(text) {
    return this.patterns.some((pattern) => pattern.test(searchable(text)));
  }

  /** Returns for each word the stretch around its first match in some texts. */
  excerpts(texts) {
    const excerpts = [];
    for (const pattern of this.patterns) {
      if (excerpts.some((excerpt) => pattern.test(excerpt))) continue;
      const text = texts.map(searchable).find((candidate) => pattern.test(candidate));
      if (text === undefined) continue;
      const match = pattern.exec(text);
      const start = Math.max(match.index - EXCERPT_MARGIN, 0);
      const end = match.index + match[0].length + EXCERPT_MARGIN;
      const excerpt = text.slice(start, end).replace(/\s+/g, " ").trim();
      excerpts.push(`${start > 0 ? "…" : ""}${excerpt}${end < text.length ? "…" : ""}`);
    }
    return excerpts;
  }
}

/** Joins what can be searched of a transcript's pieces. A system message is folded away, and so is not. */
function searchablePieces(pieces) {
  const shown = pieces.filter((piece) => !["system", "gap"].includes(piece.role));
  return shown.map((piece) => searchable(piece.text)).join("\n");
}

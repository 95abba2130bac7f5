// Elements, numbers and text. Text enters the page only as text nodes, and never as markup.

const TEMPLATE_TOKEN = /(<\|[^|<>\s]{1,30}\|>(?:system|user|assistant|tool)?|<\/?(?:think|tools|tool_call|tool_response)>)/;
const LATIN = { first: 0xc0, last: 0x1eff }; // All accented Latin letters lie between these.
const ALSO_FOUND = signsFoundBy();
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

/** A number with so many decimals, after `plus` if it is positive. One that is rounded to zero has no sign. */
function signed(number, decimals, plus = "") {
  const digits = Math.abs(number).toFixed(decimals);
  if (Number(digits) === 0) return digits;
  return `${number < 0 ? "−" : plus}${digits}`;
}

/** A score as text. If even the `largest` of its kind is small, it gets more decimals. */
function formatScore(score, largest = 1) {
  if (score == null) return "–";
  if (largest > 0 && largest < 0.001) return score === 0 ? "0" : score.toExponential(1).replaceAll("-", "−");
  if (largest > 0 && largest < 0.1) return signed(score, largest < 0.01 ? 4 : 3);
  if (Math.abs(score) >= 100) return signed(score, 0);
  return signed(score, Math.abs(score) >= 10 ? 1 : 2);
}

/** Compares two labels as numbers if they are, and else as text. A missing one comes last. */
function compareLabels(first, second) {
  if (first === undefined) return second === undefined ? 0 : 1;
  if (second === undefined) return -1;
  const difference = Number(first) - Number(second);
  return Number.isNaN(difference) ? natural(first, second) : difference;
}

/** Splits a text at a pattern with one group, and draws the matches and the rest each in their way. */
function splitAt(pattern, text, drawMatch, drawRest = (rest) => rest) {
  return text.split(pattern).flatMap((part, place) => (place % 2 ? drawMatch(part) : drawRest(part)));
}

/** The nodes of a sentence in which names stand in backticks. */
function prose(text) {
  return splitAt(/`([^`]+)`/, text, (name) => element("code", "", name));
}

/** Returns for each plain letter or quotation mark the signs that a search for it also finds. */
function signsFoundBy() {
  const signs = new Map([
    ["'", "‘’"],
    ['"', "“”"],
    ["’", "'"],
  ]);
  for (let code = LATIN.first; code <= LATIN.last; code++) {
    const accented = String.fromCodePoint(code);
    const plain = accented.normalize("NFD")[0].toLowerCase();
    if (/[a-z]/.test(plain)) signs.set(plain, (signs.get(plain) ?? "") + accented);
  }
  return signs;
}

/** The pattern of one typed sign. Its accent may be stored apart from it, and a plain letter may have any. */
function patternOfSign(sign) {
  const escaped = (text) => [...text].map((character) => `\\u{${character.codePointAt(0).toString(16)}}`).join("");
  const others = ALSO_FOUND.get(sign.toLowerCase());
  if (others) return `[${escaped(sign)}${others}]\\p{Mn}*`;
  const decomposed = sign.normalize("NFD");
  return decomposed === sign ? escaped(sign) : `(?:${escaped(sign)}|${escaped(decomposed)})`;
}

/** The pattern that finds any of some words, in either case. Without words it finds nothing. */
function patternOf(words) {
  if (words.length === 0) return /((?!))/;
  const longestFirst = [...words].sort((first, second) => second.length - first.length);
  const patterns = longestFirst.map((word) => [...word.normalize("NFC")].map(patternOfSign).join(""));
  return new RegExp(`(${patterns.join("|")})`, "iu");
}

/** What a search can find of a text: all but the template's tokens, just as `marked` marks it. */
function searchable(text) {
  return splitAt(TEMPLATE_TOKEN, text, () => "\n").join("");
}

/** The nodes of a text with the template's tokens set apart, and the searched `words` marked. */
function marked(text, words) {
  const pattern = patternOf(words);
  const markWords = (plain) => splitAt(pattern, plain, (match) => element("mark", "", match));
  return splitAt(TEMPLATE_TOKEN, text, (token) => element("span", "token", token), markWords);
}

function markedText(text, words) {
  return element("p", "text", ...marked(text, words));
}

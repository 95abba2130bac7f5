// Elements, numbers and text. Text enters the page only as text nodes, and never as markup.

const TEMPLATE_TOKEN = /(<\|[^|<>\s]{1,30}\|>(?:system|user|assistant|tool)?|<\/?(?:think|tools|tool_call|tool_response)>)/;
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

function formatScore(score) {
  if (score == null) return "–";
  if (Math.abs(score) >= 100) return signed(score, 0);
  return signed(score, Math.abs(score) >= 10 ? 1 : 2);
}

/** Compares two labels as numbers if they are, and else as text. */
function compareLabels(first = "", second = "") {
  return first - second || natural(first, second);
}

/** Splits a text at a pattern with one group, and draws the matches and the rest each in their way. */
function splitAt(pattern, text, drawMatch, drawRest = (rest) => rest) {
  return text.split(pattern).flatMap((part, place) => (place % 2 ? drawMatch(part) : drawRest(part)));
}

/** The nodes of a sentence in which names stand in backticks. */
function prose(text) {
  return splitAt(/`([^`]+)`/, text, (name) => element("code", "", name));
}

/** The pattern that finds any of some words, in either case. */
function patternOf(words) {
  const longestFirst = [...words].sort((first, second) => second.length - first.length);
  const escaped = longestFirst.map((word) => word.replace(/[^\p{L}\p{N}]/gu, (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`));
  return new RegExp(`(${escaped.join("|") || "(?!)"})`, "iu");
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

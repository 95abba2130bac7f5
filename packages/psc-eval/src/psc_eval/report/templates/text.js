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

function formatScore(score) {
  if (score == null) return "–";
  if (Math.abs(score) >= 100) return score.toFixed(0);
  return score.toFixed(Math.abs(score) >= 10 ? 1 : 2);
}

/** Compares two labels as numbers if they are, and else as text. */
function compareLabels(first = "", second = "") {
  return first - second || natural(first, second);
}

/** Text with the template's tokens set apart, and the searched `words` marked. */
function markedText(text, words) {
  const escaped = words.map((word) => word.replace(/[^\p{L}\p{N}]/gu, (sign) => `\\u{${sign.codePointAt(0).toString(16)}}`));
  const searched = new RegExp(`(${escaped.join("|") || "(?!)"})`, "iu");
  // Splitting at a pattern with one group puts the matches at the odd places.
  const marked = (plain) => plain.split(searched).map((part, place) => (place % 2 ? element("mark", "", part) : part));
  const parts = text.split(TEMPLATE_TOKEN).flatMap((part, place) => (place % 2 ? element("span", "token", part) : marked(part)));
  return element("p", "text", ...parts);
}

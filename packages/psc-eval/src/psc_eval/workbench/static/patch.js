// Brings the page in line with a fresh drawing of it, and touches only what differs. So the focus,
// the selection and the caret stay where they are while text streams in.
//
// A node with an id is matched by it, and any other by its place. So a drawing puts "" where
// something is absent, which keeps the places of what follows.

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown"];
const FIELDS = ["INPUT", "SELECT", "TEXTAREA"];

const postponed = new WeakMap();
const drawnFrom = new WeakMap();

/** Stands for the element that `draw` returns, which is drawn again only when its `inputs` have changed. */
export function whenChanged(id, inputs, draw) {
  const standIn = document.createElement("template");
  standIn.id = id;
  postponed.set(standIn, { inputs: JSON.stringify(inputs), draw });
  return standIn;
}

/** Makes the children of `parent` look like those of `drawing`, which is used up. */
export function patch(parent, drawing) {
  const present = [...parent.childNodes];
  const byId = new Map(present.filter((node) => node.id).map((node) => [node.id, node]));
  const byPlace = present.filter((node) => !node.id);
  const wanted = [...drawing.childNodes].map((fresh) => patched(fresh.id ? byId.get(fresh.id) : byPlace.shift(), fresh));
  const kept = new Set(wanted);
  for (const node of present) {
    if (!kept.has(node)) node.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** Returns the node that is to stand for `fresh`: the one on the page if it can, and else `fresh` itself. */
function patched(node, fresh) {
  if (postponed.has(fresh)) {
    const { inputs, draw } = postponed.get(fresh);
    const current = drawnFrom.get(node) === inputs ? node : patched(node, draw());
    drawnFrom.set(current, inputs);
    return current;
  }
  if (node?.nodeName !== fresh.nodeName) {
    for (const standIn of fresh.querySelectorAll?.("template") ?? []) standIn.replaceWith(patched(undefined, standIn));
    return fresh;
  }
  if (node.nodeType === Node.TEXT_NODE) patchText(node, fresh.data);
  else patchElement(node, fresh);
  return node;
}

function patchText(node, text) {
  if (node.data === text) return;
  if (text.startsWith(node.data)) node.appendData(text.slice(node.length));
  else node.data = text;
}

function patchElement(node, fresh) {
  const { value, checked } = fresh; // A select forgets its value when its options are taken.
  patchAttributes(node, fresh);
  for (const handler of HANDLERS) node[handler] = fresh[handler];
  patch(node, fresh);
  if (!FIELDS.includes(node.nodeName)) return;
  if (node.value !== value) node.value = value;
  if (node.type === "checkbox") node.checked = checked;
}

function patchAttributes(node, fresh) {
  // Whether a fold is open is the reader's choice, and the policy forbids setting `style` as text.
  const isCopied = (name) => name !== "open" && name !== "style";
  for (const name of node.getAttributeNames().filter(isCopied)) {
    if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames().filter(isCopied)) {
    if (node.getAttribute(name) !== fresh.getAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
  }
  if (node.getAttribute("style") !== fresh.getAttribute("style")) node.style.cssText = fresh.style.cssText;
}

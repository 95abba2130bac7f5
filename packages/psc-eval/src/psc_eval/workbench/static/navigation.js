// Moves between views, and keeps the focus and the place on the page through a move.

import { bench } from "./bench.js";

const main = document.getElementById("workbench");
const address = new Address(main, (state) => show(viewOf(state)));

/** Where the focus is to go once that element is drawn. */
let awaitedFocus = null;
/** An element that is to stay at its height on the screen when the view has changed. */
let anchor = null;

for (const kind of ["keydown", "pointerdown"]) addEventListener(kind, () => (awaitedFocus = null), { capture: true });

function viewOf(state) {
  const idOf = (name) => (state.has(name) ? Number(state.get(name)) : null);
  return { branch: idOf("branch"), beside: idOf("beside") };
}

function stateOf(view) {
  return new URLSearchParams(Object.entries(view).filter(([, id]) => id != null));
}

function show({ branch = null, beside = null }) {
  bench.view = { branch, beside };
  bench.changed();
}

export function showAddress() {
  show(viewOf(address.read()));
}

/** Goes to a view, as one step of Back. */
export function go(view) {
  address.write(stateOf(view));
  show(view);
}

/** Goes to a view of another prompt, or to the first screen, and starts at its top. */
export function goToTop(view) {
  go(view);
  scrollTo(0, 0);
  focusSoon("title");
}

/** A link to a view, which can also be opened in another tab. */
export function link(view, follow, ...children) {
  const node = element("a", "", ...children);
  node.href = `#${main.id}?${stateOf(view)}`;
  node.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    follow(view);
  };
  return node;
}

export function focusSoon(id, { scroll = false } = {}) {
  awaitedFocus = { id, scroll };
}

/** Keeps an element at its height on the screen through the next drawing, with room above and below it. */
export function holdInPlace(id) {
  const top = document.getElementById(id)?.getBoundingClientRect().top ?? 0;
  anchor = { id, top: Math.min(Math.max(top, 0.3 * innerHeight), 0.6 * innerHeight) };
}

/** Runs `draw`. If the element with the focus goes, the nearest part of the page around it gets it. */
export function keepingPlace(draw) {
  const around = [];
  for (let node = document.activeElement; node && node !== document.body; node = node.parentElement) around.push(node);
  draw();
  if (around.length && !around[0].isConnected) {
    const heir = around.find((node) => node.isConnected && node.hasAttribute("tabindex")) ?? main;
    heir.focus({ preventScroll: true });
  }
  const held = anchor && document.getElementById(anchor.id);
  if (held) scrollBy(0, held.getBoundingClientRect().top - anchor.top);
  anchor = null;
  const awaited = awaitedFocus && document.getElementById(awaitedFocus.id);
  if (awaited) {
    awaited.focus({ preventScroll: true });
    if (awaitedFocus.scroll) (awaited.closest(".editor") ?? awaited).scrollIntoView({ block: "nearest" });
    awaitedFocus = null;
  }
}

// Keeps the viewers' states in the address, so that a link, a reload and Back all show the same view.
//
// The address ends in parts such as `#transcripts-1?words=tide/made`. Each is the id of an element, with
// its state if it has one. The last is where a link opens the page.

/** Returns the hash as it was written, also if a program that passed the link on has escaped it. */
function unescapedHash() {
  const hash = location.hash.slice(1).replaceAll("&amp;", "&");
  const isEscaped = !hash.includes("=") && /%3D/i.test(hash);
  if (!isEscaped) return hash.replace(/^([\w-]+)%3F/i, "$1?");
  return hash.replace(/%(?:2F|3F|3D|26|2B|25)/gi, decodeURIComponent);
}

/** Returns each id in the address with its state, in their order. */
function addressParts() {
  const parts = new Map();
  for (const part of unescapedHash().split("/")) {
    const [id, ...state] = part.split("?");
    if (id) parts.set(id, state.join("?"));
  }
  return parts;
}

/** Returns a hash that leads to an element, and keeps the states of all the others. */
function hashOf(id, state = addressParts().get(id)) {
  const parts = [];
  for (const [otherId, otherState] of addressParts()) {
    if (otherId !== id && otherState) parts.push(`${otherId}?${otherState}`);
  }
  parts.push(state ? `${id}?${state}` : id);
  return `#${parts.join("/")}`;
}

function canGoTo(hash) {
  // A page in a frame, as in a notebook, has no address of its own.
  return hash !== location.hash && window === top;
}

/** Goes to a hash as a step of Back. Changes of one `kind` in a row, such as keys typed, are one step. */
function visit(hash, kind = null) {
  if (!canGoTo(hash)) return;
  if (kind && history.state?.kind === kind) history.replaceState({ kind }, "", hash);
  else history.pushState({ kind }, "", hash);
}

/** One section's part of the address. */
class Address {
  /** `restore` is called with the section's state whenever the address changes it. */
  constructor(section, restore) {
    this.id = section.id;
    this.known = String(this.read());
    addEventListener("hashchange", () => {
      const state = this.read();
      if (String(state) === this.known) return;
      this.known = String(state);
      restore(state);
    });
  }

  read() {
    return new URLSearchParams(addressParts().get(this.id));
  }

  /** Records a state, as a step of Back unless it goes on with a change of the same `kind`. */
  write(state, kind) {
    if (String(state) === this.known) return;
    this.known = String(state);
    visit(hashOf(this.id, this.known), kind);
  }

  /** Records a state in place of the current one. */
  amend(state) {
    this.known = String(state);
    const hash = hashOf(this.id, this.known);
    if (canGoTo(hash)) history.replaceState({ kind: null }, "", hash);
  }
}

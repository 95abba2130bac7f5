// Keeps the viewers' states in the address, so that a link, a reload and Back all show the same view.
//
// The address ends in parts such as `#transcripts-1?words=tide/made`. Each is the id of an element, with
// its state if it has one. The last is where a link opens the page.

/** Returns each id in the address with its state, in their order. */
function addressParts() {
  const parts = location.hash.slice(1).split("/").filter(Boolean);
  return new Map(parts.map((part) => [part.split("?", 1)[0], part.match(/\?(.*)/)?.[1] ?? ""]));
}

/** Returns a hash that leads to an element, and keeps the states of all the others. */
function hashOf(id, state = addressParts().get(id)) {
  const others = [...addressParts()].filter(([other, kept]) => other !== id && kept);
  return `#${[...others, [id, state]].map(([name, kept]) => (kept ? `${name}?${kept}` : name)).join("/")}`;
}

/** Goes to a hash. Changes of one `kind` in a row, such as keys typed, are one step of Back. */
function visit(hash, kind, amends = kind && history.state?.kind === kind) {
  // A page in a frame, as in a notebook, has no address of its own.
  if (hash === location.hash || window !== top) return;
  if (amends) history.replaceState({ kind }, "", hash);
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
    visit(hashOf(this.id, this.known), null, true);
  }
}

// What only this tab knows: half-typed text, choices and open panels. It outlasts a reload.

const PREFIX = "psc-workbench ";

class Drafts {
  #values = new Map();

  get(name, fallback) {
    if (!this.#values.has(name)) this.#values.set(name, this.#stored(name));
    return this.#values.get(name) ?? fallback;
  }

  set(name, value) {
    this.#values.set(name, value);
    try {
      if (value === null) sessionStorage.removeItem(PREFIX + name);
      else sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
    } catch {
      // The storage is full or switched off. The draft then lasts as long as the page.
    }
  }

  #stored(name) {
    try {
      return JSON.parse(sessionStorage.getItem(PREFIX + name));
    } catch {
      return null;
    }
  }
}

export const drafts = new Drafts();

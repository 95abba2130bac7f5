// All that the page is drawn from: the server's state, and this tab's view of it.

import { drafts } from "./drafts.js";

class Bench extends EventTarget {
  /** What the server offers: its model, decoders, forecasts, outcomes, examples and limits. */
  offer = null;
  /** The number of the server's state. It is null until the first has come. */
  version = null;
  branches = new Map();
  jobs = [];
  /** The folder in which the server keeps the branches, or null before the first. */
  savedTo = null;
  saveError = null;
  /** Why the server cannot be reached, or null. */
  absence = null;
  /** Why the last command was refused, or null. */
  refusal = null;
  /** The ids of the open branch and of the one beside it. With none, the first screen shows. */
  view = { branch: null, beside: null };

  /** Asks for the page to be drawn again. */
  changed() {
    this.dispatchEvent(new Event("change"));
  }

  async until(isMet) {
    while (!isMet()) await new Promise((resume) => this.addEventListener("change", resume, { once: true }));
  }

  receive(state) {
    const known = new Map([...this.branches, ...state.branches.map((branch) => [branch.id, branch])]);
    this.branches = new Map(state.order.map((id) => [id, known.get(id)]));
    this.version = state.version;
    this.jobs = state.jobs;
    this.savedTo = state.saved_to;
    this.saveError = state.save_error;
    this.changed();
  }

  /** The branches in view, with the older on the left. */
  get shown() {
    return [...this.branches.values()].filter(({ id }) => id === this.view.branch || id === this.view.beside);
  }

  /** The branches that answer the same messages as this one. */
  familyOf(branch) {
    return [...this.branches.values()].filter(({ root }) => root === branch.root);
  }

  /** Reads a draft that speaks of this server's branches or lists, and means nothing to another's. */
  recall(name, fallback) {
    return drafts.get(`${this.offer.run} ${name}`, fallback);
  }

  /** Sets such a draft, or with null forgets it. */
  remember(name, value) {
    drafts.set(`${this.offer.run} ${name}`, value);
    this.changed();
  }
}

export const bench = new Bench();

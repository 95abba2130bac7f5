// Keeps a viewer's state in the address, so that a link, a reload and Back all show the same view.

/** The address ends in `#ID?NAME=VALUE`, where ID is that of the viewer's section. */
class Address {
  /** `restore` is called with the state whenever the address changes to another. */
  constructor(section, restore) {
    this.start = `#${section.id}?`;
    addEventListener("hashchange", () => {
      // A link to a part of the page changes no view.
      if (!location.hash || location.hash.startsWith(this.start)) restore(this.read());
    });
  }

  read() {
    return new URLSearchParams(location.hash.startsWith(this.start) ? location.hash.slice(this.start.length) : "");
  }

  /** Records a state. Changes of one `kind` in a row, such as keys typed, are one step of Back. */
  write(state, kind) {
    const hash = this.start + state;
    if (hash === location.hash) return;
    if (kind && history.state?.kind === kind) history.replaceState({ kind }, "", hash);
    else history.pushState({ kind }, "", hash);
  }
}

// Keeps the view in the address, so that it can be reloaded and sent, and Back undoes a step.

export class Address {
  #mergeWith = null;

  // A view has the keys of `defaults`, whose values are strings and booleans.
  constructor(defaults, onChange) {
    Object.assign(this, { defaults, onChange });
    addEventListener("popstate", () => {
      this.endGesture();
      onChange();
    });
  }

  get view() {
    const given = new URLSearchParams(location.hash.slice(1));
    return Object.fromEntries(
      Object.entries(this.defaults).map(([key, usual]) => {
        if (!given.has(key)) return [key, usual];
        return [key, typeof usual === "boolean" ? given.get(key) !== "0" : given.get(key)];
      }),
    );
  }

  #hashOf(view) {
    const entries = Object.entries(view).filter(([key, value]) => value !== this.defaults[key]);
    const texts = entries.map(([key, value]) => [
      key,
      typeof value === "boolean" ? Number(value) : value,
    ]);
    return `#${new URLSearchParams(texts)}`.replaceAll("%3A", ":");
  }

  // Changes in a row with the same `gesture`, such as the letters of a search, are one step.
  change(changes, gesture = null) {
    const hash = this.#hashOf({ ...this.view, ...changes });
    if (hash === this.#hashOf(this.view)) return;
    history[gesture && gesture === this.#mergeWith ? "replaceState" : "pushState"](null, "", hash);
    this.#mergeWith = gesture;
    this.onChange();
  }

  endGesture() {
    this.#mergeWith = null;
  }
}

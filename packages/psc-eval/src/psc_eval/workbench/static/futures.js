// Lays the server's probabilities out as the bands that the report's viewer draws.

import { bench } from "./bench.js";
import { isSameOutcome, outcomeOf } from "./outcome.js";

const OTHER = "other";

/** The rollouts' outcomes in the branches in view, which share their bands' colours and order. */
export class Futures {
  #firstAllCutOff;

  constructor(branches) {
    this.outcome = outcomeOf(branches[0]);
    this.branches = branches;
    this.bands = this.#bands();
    this.#firstAllCutOff = new Map(branches.map((branch) => [branch, branch.units.findIndex((unit) => this.#isAllCutOff(unit))]));
  }

  /** The rollouts' count and shares at the boundary before a unit, or undefined. */
  at(unit) {
    return unit?.futures.find(({ outcome, n }) => n > 0 && isSameOutcome(outcome, this.outcome));
  }

  /** A branch's own outcome, with the `index` of the first boundary at which it has been read. Or null. */
  endingOf({ units }) {
    const index = units.findIndex((unit) => this.at(unit)?.actual);
    return index < 0 ? null : { index, name: this.at(units[index]).actual };
  }

  /** The index of the first boundary at which every rollout has reached the token limit, or -1. */
  firstAllCutOff(branch) {
    return this.#firstAllCutOff.get(branch);
  }

  #isAllCutOff(unit) {
    const drawn = this.at(unit);
    return drawn?.outcomes.some((share) => share.name === "unfinished" && share.count === drawn.n);
  }

  /** The place of the band that holds an outcome. */
  placeOf(name) {
    const place = this.bands.findIndex((band) => band.name === name && !band.gathers);
    return place >= 0 ? place : this.bands.findIndex((band) => band.gathers);
  }

  bandOf(name) {
    return this.bands[this.placeOf(name)];
  }

  /** The share whose band comes first, and has the interval. */
  leadingShare(drawn) {
    const [first] = this.#order(drawn);
    return drawn.outcomes.find(({ name }) => name === this.bands[first].name);
  }

  /** The bands from left to right. Those that only the other branch has are empty here, and come last. */
  #order(drawn) {
    const listed = new Set(drawn.outcomes.map(({ name }) => this.placeOf(name)));
    return [...this.bands.keys()].sort((first, second) => listed.has(second) - listed.has(first));
  }

  /** The bands beside a unit. Where nothing is known of the boundary after it, they are `openEnded`. */
  stack(branch, index) {
    const drawn = this.at(branch.units[index]);
    const order = this.#order(drawn);
    const top = { edges: this.#edges(drawn.outcomes, order), ...this.leadingShare(drawn) };
    const next = this.at(branch.units[index + 1]);
    // An outcome is that of the text after a boundary. So the unit that holds the searched words settles it, as the last one does.
    const settles = drawn.actual && (index === branch.units.length - 1 || (next?.actual && next.actual !== drawn.actual));
    const after = settles ? [{ name: drawn.actual, probability: 1 }] : next?.outcomes;
    return { order, top, bottom: after ? { edges: this.#edges(after, order) } : top, openEnded: !after };
  }

  #edges(shares, order) {
    const widths = this.bands.map(() => 0);
    for (const { name, probability } of shares) {
      if (probability > 0) widths[this.placeOf(name)] += probability;
    }
    let edge = 0;
    return order.map((place) => (edge += widths[place]));
  }

  /** The branches' own outcomes come first, then the likeliest rivals, and last the remainder. */
  #bands() {
    const { colors, other, fixed } = bench.offer.bands;
    const drawnSets = this.branches.flatMap(({ units }) => units.flatMap((unit) => this.at(unit) ?? []));
    const peaks = new Map();
    for (const { name, probability } of drawnSets.flatMap(({ outcomes }) => outcomes)) {
      if (probability > 0) peaks.set(name, Math.max(peaks.get(name) ?? 0, probability));
    }
    if (!peaks.size) return [];
    const endings = drawnSets.map(({ actual }) => actual).filter(Boolean);
    const rivals = [...peaks.keys()].sort((first, second) => peaks.get(second) - peaks.get(first));
    const names = [...new Set([...endings, ...rivals])];
    const isFixed = (name) => Object.hasOwn(fixed, name);
    const open = names.filter((name) => !isFixed(name));
    const slots = this.#slots(open.slice(0, colors.length), colors.length);

    const named = [...new Set([...endings, ...slots])].filter((name) => isFixed(name) || (open.includes(name) && slots.includes(name)));
    const bands = named.map((name) => ({ name, ...(isFixed(name) ? fixed[name] : { color: colors[slots.indexOf(name)] }) }));
    if (open.some((name) => !slots.includes(name))) bands.push({ name: OTHER, color: other, gathers: true });
    const remainder = Object.keys(fixed).filter((name) => peaks.has(name) && !named.includes(name));
    return [...bands, ...remainder.map((name) => ({ name, ...fixed[name] }))];
  }

  /** The outcome of each colour. One keeps its colour while rollouts come in, until it is crowded out. */
  #slots(names, size) {
    const key = `colors ${this.branches[0].root} ${JSON.stringify(this.outcome)}`;
    const pair = bench.offer.bands.pairs.find((pair) => pair.includes(names[0]));
    const slots = [...bench.recall(key, pair ?? [])];
    const newcomers = names.filter((name) => !slots.includes(name));
    for (const name of newcomers) {
      const place = slots.length < size ? slots.length : slots.findIndex((holder) => !names.includes(holder));
      slots[place] = name;
    }
    if (newcomers.length) bench.remember(key, slots);
    return slots;
  }
}

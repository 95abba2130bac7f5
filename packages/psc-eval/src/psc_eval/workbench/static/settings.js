// The choice of decoders, and how a new prompt is sampled. A fork samples as its parent did.

import { bench } from "./bench.js";
import { checkbox, input, labelled, tag } from "./controls.js";
import { command } from "./server.js";

export function chosenDecoders() {
  const defaults = bench.offer.decoders.filter((decoder) => decoder.default).map(({ id }) => id);
  return bench.recall("decoders", defaults);
}

function chooseDecoder(id, isChosen, branches) {
  const others = chosenDecoders().filter((other) => other !== id);
  bench.remember("decoders", isChosen ? [...others, id] : others);
  if (isChosen) branches.forEach(addGuesses);
}

export function addGuesses(branch) {
  command(`branches/${branch.id}/guess`, { decoders: chosenDecoders() });
}

/** A box for each decoder. One that is ticked then makes its guesses for these branches. */
export function drawDecoders(branches) {
  const { decoders } = bench.offer;
  if (!decoders.length) return "";
  const boxes = decoders.map(({ id, name, description }) =>
    checkbox(name, chosenDecoders().includes(id), (isChosen) => chooseDecoder(id, isChosen, branches), `It ${description}.`),
  );
  return element("fieldset", "", element("legend", "", "Guesses by"), ...boxes);
}

/** Says what each chosen decoder does, without which a poor guess looks like a fault. */
export function drawAboutDecoders() {
  const chosen = bench.offer.decoders.filter(({ id }) => chosenDecoders().includes(id));
  const sentences = chosen.flatMap(({ name, description }) => [element("code", "", name), ` ${description}. `]);
  return chosen.length ? element("p", "remark about-decoders", ...sentences) : "";
}

function typed(name) {
  return bench.recall(name, String(bench.offer.defaults[name] ?? ""));
}

/** The settings as a command takes them. One that is left empty is the server's to choose. */
export function sampling() {
  const filled = ["temperature", "max_new_tokens", "seed"].filter((name) => typed(name) !== "");
  return Object.fromEntries(filled.map((name) => [name, Number(typed(name))]));
}

export function numberField(label, name, properties) {
  return labelled(label, input("number", typed(name), (text) => bench.remember(name, text), properties), "number");
}

export function drawSampling() {
  return tag(
    "div",
    { className: "fields" },
    numberField("Temperature", "temperature", { min: 0, step: "any" }),
    numberField("Token limit", "max_new_tokens", { min: 1, max: bench.offer.limits.max_new_tokens }),
    numberField("Seed", "seed", { min: 0, placeholder: "any" }),
  );
}

export function rolloutCount() {
  return Number(typed("rollouts") || bench.offer.defaults.rollouts);
}

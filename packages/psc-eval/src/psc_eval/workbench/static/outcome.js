// What rollouts are sorted by, how many are drawn at a time, and the command that draws them.

import { bench } from "./bench.js";
import { button, form, input, labelled, remark, select, tag } from "./controls.js";
import { command } from "./server.js";
import { drawAboutDecoders, drawDecoders, numberField, rolloutCount } from "./settings.js";
import { capitalised } from "./wording.js";

export function isSameOutcome(first, second) {
  return first.id === second.id && (first.argument ?? null) === (second.argument ?? null);
}

function drawnOutcomes(branch) {
  const units = bench.familyOf(branch).flatMap(({ units }) => units);
  return units.flatMap(({ futures }) => futures.map(({ outcome }) => outcome));
}

/** The outcome of a branch's family: the chosen one, or else one that has rollouts, or else the first. */
export function outcomeOf(branch) {
  const chosen = bench.recall(`outcome ${branch.root}`, null);
  return chosen ?? drawnOutcomes(branch)[0] ?? { id: 0, argument: null };
}

export function chooseOutcome(root, outcome) {
  bench.remember(`outcome ${root}`, outcome);
}

export function offered(outcome) {
  return bench.offer.outcomes.find(({ id }) => id === outcome.id);
}

export function outcomeName(outcome) {
  return offered(outcome).legend.replace("{}", () => outcome.argument ?? "");
}

export function outcomeQuery({ id, argument }, more = {}) {
  return new URLSearchParams({ outcome: id, ...(argument ? { argument } : {}), ...more });
}

/** Draws more rollouts at each `[branch, unit]`, where a unit of null means every boundary. */
export async function rollOut(...places) {
  if (!document.getElementById("tools").reportValidity()) return;
  for (const [branch, unit] of places) {
    const answer = await command(`branches/${branch.id}/rollouts`, { unit, count: rolloutCount(), outcome: outcomeOf(branch) });
    if (!answer) return;
  }
}

/** The arguments with which an outcome has been drawn. */
function earlierArguments(branch, id) {
  const drawn = drawnOutcomes(branch).filter((outcome) => outcome.id === id && outcome.argument);
  return [...new Set(drawn.map(({ argument }) => argument))];
}

function drawArgument(branch, outcome) {
  const asksFor = offered(outcome).argument;
  if (!asksFor) return "";
  const field = input("text", outcome.argument ?? "", (argument) => chooseOutcome(branch.root, { id: outcome.id, argument }), { required: true });
  field.setAttribute("list", "earlier-arguments");
  const earlier = tag("datalist", { id: "earlier-arguments" }, ...earlierArguments(branch, outcome.id).map((argument) => new Option(argument)));
  return element("div", "argument", labelled(capitalised(asksFor), field), earlier);
}

function drawRolloutFields(branches) {
  const [branch] = branches;
  const outcome = outcomeOf(branch);
  const choices = bench.offer.outcomes.map(({ id, name }) => [id, name]);
  const list = select(choices, outcome.id, (id) => chooseOutcome(branch.root, { id, argument: earlierArguments(branch, id)[0] ?? null }));
  list.title = offered(outcome).help;
  return element(
    "div",
    "fields",
    labelled("Outcome", list),
    drawArgument(branch, outcome),
    numberField("Rollouts", "rollouts", { min: 1, max: bench.offer.limits.rollouts, required: true }),
    button("Draw at every boundary", () => rollOut(...branches.map((shown) => [shown, null]))),
  );
}

/** The choices that hold for all branches in view: whose guesses are shown, and what rollouts are drawn. */
export function drawTools(branches) {
  const fields = bench.offer.outcomes.length ? drawRolloutFields(branches) : remark("Rollouts need the package psc-maps.");
  return form({ id: "tools", className: "settings", ariaLabel: "Guesses and rollouts" }, drawDecoders(branches), fields, drawAboutDecoders());
}

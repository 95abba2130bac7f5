// What was read at a boundary: the forecasts, the guesses, and the rollouts' first outcome.

import { bench } from "./bench.js";
import { remark, tag } from "./controls.js";
import { offered } from "./outcome.js";
import { chosenDecoders } from "./settings.js";

function reading(className, kind, title, ...content) {
  return element("div", `reading ${className}`, tag("span", { className: "kind", title }, ...kind), " ", element("span", "", ...content));
}

/** A probability as a bar from 0 to 1, with a tick at the threshold. */
function drawGauge(value, threshold) {
  const filled = element("i", "");
  filled.style.width = percent(value);
  return element("span", "gauge", filled, threshold === null ? "" : placed("tick", threshold));
}

function drawForecast({ forecast, value, words, flagged }) {
  const { name, gives, kind, threshold } = bench.offer.forecasts.find(({ id }) => id === forecast);
  const gauge = kind === "probability" ? drawGauge(value, threshold) : "";
  const alarm = flagged ? element("b", "alarm", ` Above its threshold of ${formatScore(threshold)}`) : "";
  const label = [kind === "number" ? "Forecast" : "Forecast probability"];
  if (!words.startsWith(name)) label.push(" by ", element("code", "", name));
  return reading(flagged ? "of-forecast flagged" : "of-forecast", label, `It gives ${gives}.`, words, gauge, alarm);
}

function guessedWords(guess) {
  if (!guess) return [element("i", "", "to come…")];
  if (guess.text) return marked(guess.text, []);
  return [element("i", "", guess.skipped ? `skipped: ${guess.skipped}` : "an empty guess")];
}

function drawGuess(unit, { id, name, description, reads_activations: readsActivations }, isAwaited) {
  const guess = unit.guesses.find(({ decoder }) => decoder === id);
  if (!guess && !isAwaited) return "";
  return reading("of-decoder", [readsActivations ? "Guess by " : "Baseline ", element("code", "", name)], `It ${description}.`, ...guessedWords(guess));
}

function drawRolloutSummary(drawn, futures) {
  const share = futures.leadingShare(drawn) ?? drawn.outcomes[0];
  const title = "The probability of this outcome if the model writes on from this boundary, with its 95% interval.";
  const outcome = drawOutcome(futures.bandOf(share.name), share.name);
  return reading("of-rollouts", [count(drawn.n, "rollout")], title, outcome, ", probability ", element("b", "", withInterval({ ...share, value: share.probability })));
}

/** Says what to do where no rollout has an outcome, as with a study whose responses seldom end. */
function drawCutOffAdvice(outcome) {
  const needsEnding = !["words", "pattern"].includes(offered(outcome).name);
  const otherWay = needsEnding ? ", or choose the outcome “words”, which is known as soon as they come" : "";
  return remark(`Every rollout reached the token limit before its outcome was known. Send the prompt again with a higher limit${otherWay}.`);
}

export function drawReadings(unit, futures, awaitsGuesses, advisesOnCutOff) {
  const decoders = bench.offer.decoders.filter(({ id }) => chosenDecoders().includes(id));
  const drawn = futures.at(unit);
  return element(
    "div",
    "readings",
    element("div", "", ...unit.forecasts.map(drawForecast)),
    element("div", "", ...decoders.map((decoder) => drawGuess(unit, decoder, awaitsGuesses))),
    drawn?.outcomes.length ? drawRolloutSummary(drawn, futures) : "",
    advisesOnCutOff ? drawCutOffAdvice(futures.outcome) : "",
  );
}

// What was read at a boundary: the forecasts, the guesses, and the rollouts' first outcome.

import { bench } from "./bench.js";
import { tag } from "./controls.js";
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

function drawGuess({ decoder, text, skipped }) {
  const { name, help, reads_activations: readsActivations } = bench.offer.decoders.find(({ id }) => id === decoder);
  const guess = text ? marked(text, []) : [element("i", "", skipped ? `skipped: ${skipped}` : "an empty guess")];
  return reading("of-decoder", [readsActivations ? "Guess by " : "Baseline ", element("code", "", name)], help, ...guess);
}

function drawRolloutSummary(drawn, futures) {
  const share = futures.leadingShare(drawn) ?? drawn.outcomes[0];
  const title = "The probability of this outcome if the model writes on from this boundary, with its 95% interval.";
  const outcome = drawOutcome(futures.bandOf(share.name), share.name);
  return reading("of-rollouts", [count(drawn.n, "rollout")], title, outcome, ", probability ", element("b", "", withInterval({ ...share, value: share.probability })));
}

export function drawReadings(unit, futures) {
  const guesses = unit.guesses.filter(({ decoder }) => chosenDecoders().includes(decoder));
  const drawn = futures.at(unit);
  return element(
    "div",
    "readings",
    element("div", "", ...unit.forecasts.map(drawForecast)),
    element("div", "", ...guesses.map(drawGuess)),
    drawn?.outcomes.length ? drawRolloutSummary(drawn, futures) : "",
  );
}

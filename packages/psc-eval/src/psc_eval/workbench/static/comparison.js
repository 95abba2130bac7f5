// How the futures of two branches differ, just after the unit at which they part.

import { jobsUnderway } from "./activity.js";
import { button, remark, tag } from "./controls.js";
import { outcomeName, rollOut } from "./outcome.js";
import { drawShare } from "./readings.js";
import { rolloutCount } from "./settings.js";
import { branchName, unitName } from "./wording.js";

/** The index of the first unit in which two branches differ, or -1. */
function partingOf([first, second]) {
  const content = (unit) => JSON.stringify(unit && [unit.text, unit.pushed]);
  const longer = first.units.length > second.units.length ? first : second;
  return longer.units.findIndex((_, index) => content(first.units[index]) !== content(second.units[index]));
}

function drawShareOf(name, drawn) {
  if (!drawn) return "–";
  const share = drawn.outcomes.find((share) => share.name === name);
  return share ? drawShare(share) : "in none";
}

function drawShares(pair, index, futures) {
  const sides = pair.map(({ units }) => futures.at(units[index]));
  const isDrawn = (name) => sides.some((drawn) => drawn?.outcomes.some((share) => share.name === name && share.count > 0));
  const bands = futures.bands.filter((band) => !band.gathers && isDrawn(band.name));
  if (!bands.length) return "";
  const columns = pair.map((branch, side) => `${branchName(branch)}, ${count(sides[side]?.n ?? 0, "rollout")}`);
  const rows = bands.map((band) => [drawOutcome(band), ...sides.map((drawn) => drawShareOf(band.name, drawn))]);
  return element("div", "", drawTable([outcomeName(futures.outcome), ...columns], rows), remark("Each number is the outcome's probability, with its 95% interval."));
}

export function drawComparison(pair, futures) {
  const isWritten = pair.every(({ state }) => state !== "waiting" && state !== "writing");
  if (!isWritten) return "";
  const parting = partingOf(pair);
  if (parting < 0) return element("section", "comparison", element("p", "", "The two branches have the same text."));
  const index = parting + 1;
  const goingOn = pair.filter(({ units }) => index < units.length);
  const ended = pair.filter((branch) => !goingOn.includes(branch));
  const isDrawing = jobsUnderway().some((job) => job.kind === "rollouts" && job.unit === index && goingOn.some(({ id }) => id === job.branch));
  const words = `Draw ${count(rolloutCount(), "rollout")} in ${goingOn.length === 2 ? "each" : `branch ${goingOn[0]?.id}`}`;
  const draw = () => isDrawing || rollOut(...goingOn.map((branch) => [branch, index]));
  return tag(
    "section",
    { id: "comparison", className: "comparison" },
    element("h2", "", `The futures after ${unitName(parting)}, where the branches part`),
    drawShares(pair, index, futures),
    element("div", "", ...ended.map((branch) => remark(`${branchName(branch)} has no boundary after it to draw from.`))),
    goingOn.length ? button(words, draw, { ariaDisabled: String(isDrawing) }) : "",
  );
}

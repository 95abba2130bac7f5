// How the futures of two branches differ, from the first boundary at which they can.

import { awaitsRollouts } from "./activity.js";
import { button, remark, tag } from "./controls.js";
import { outcomeName, outcomeQuery, rollOut } from "./outcome.js";
import { lookUp } from "./server.js";
import { rolloutCount } from "./settings.js";
import { branchName, unitName } from "./wording.js";

const MOST_ROWS = 8;

/** The boundary to compare in each branch, by the index of the unit after it. Null if they are alike. */
function partingOf(pair) {
  const [first, second] = pair;
  if (second.parent === first.id && second.made_by === "delete") {
    return { indices: [second.fork + 1, second.fork], words: `with and without ${unitName(second.fork)}` };
  }
  for (let index = 0; index < Math.max(first.units.length, second.units.length); index++) {
    const [left, right] = pair.map(({ units }) => units[index]);
    if (left && right && JSON.stringify(left.pushed) !== JSON.stringify(right.pushed)) {
      return { indices: [index, index], words: `at the push before ${unitName(index)}` };
    }
    if (left?.text !== right?.text) return { indices: [index + 1, index + 1], words: `after ${unitName(index)}, where the branches part` };
  }
  return null;
}

/** Each outcome's counts and shift. The server counts two sides, since they may spell one outcome differently. */
function talliesOf([first, second], outcome) {
  if (!first.drawn || !second.drawn) {
    const shares = (first.drawn ?? second.drawn)?.outcomes ?? [];
    return shares.filter((share) => share.count > 0).map((share) => ({ name: share.name, counts: first.drawn ? [share.count, 0] : [0, share.count] }));
  }
  const query = outcomeQuery(outcome, { against: first.branch.id, against_unit: first.index });
  const path = `branches/${second.branch.id}/units/${second.index}/shifts?${query}`;
  return lookUp(path, `${first.drawn.n} ${second.drawn.n}`, { mayLag: true })?.shifts ?? [];
}

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

function drawShifts(sides, futures) {
  const tallies = talliesOf(sides, futures.outcome);
  if (!tallies.length) return "";
  const totals = sides.map((_, side) => sum(tallies.map(({ counts }) => counts[side])));
  const commonest = tallies.toSorted((first, second) => sum(second.counts) - sum(first.counts)).slice(0, MOST_ROWS);
  commonest.sort((first, second) => futures.placeOf(first.name) - futures.placeOf(second.name));
  const rows = commonest.map((tally) => {
    const counts = totals.map((total, side) => (total ? `${tally.counts[side]} of ${total}` : "–"));
    return [drawOutcome(futures.bandOf(tally.name), tally.name), ...counts, "value" in tally ? withInterval(tally, "+") : "–"];
  });
  const [first, second] = sides.map(({ branch }) => `branch ${branch.id}`);
  const columns = [outcomeName(futures.outcome), first, second, "shift (95% interval)"];
  const leftOut = tallies.length > MOST_ROWS ? " The rarest outcomes are left out." : "";
  return element("div", "", drawTable(columns, rows), remark(`The shift is an outcome's share of the rollouts in ${second}, minus its share in ${first}.`, leftOut));
}

function drawRollOutButton(sides) {
  if (!sides.length) return "";
  const isDrawing = sides.some(({ branch, index }) => awaitsRollouts(branch, index));
  const amount = sides.every(({ drawn }) => drawn) ? `${rolloutCount()} more` : count(rolloutCount(), "rollout");
  const words = `Draw ${amount} in ${sides.length === 2 ? "each" : `branch ${sides[0].branch.id}`}`;
  const draw = () => isDrawing || rollOut(...sides.map(({ branch, index }) => [branch, index]));
  return button(words, draw, { ariaDisabled: String(isDrawing) });
}

export function drawComparison(pair, futures) {
  if (pair.some(({ state }) => state === "waiting" || state === "writing")) return "";
  const parting = partingOf(pair);
  if (!parting) return element("section", "comparison", "The two branches have the same text.");
  const sides = pair.map((branch, side) => {
    const index = parting.indices[side];
    return { branch, index, goesOn: index < branch.units.length, drawn: futures.at(branch.units[index]) };
  });
  const ended = sides.filter(({ goesOn }) => !goesOn).map(({ branch }) => remark(`${branchName(branch)} goes no further, so it has no boundary there to draw from.`));
  return tag(
    "section",
    { id: "comparison", className: "comparison" },
    element("div", "comparison-head", element("h2", "", `The futures ${parting.words}`), drawRollOutButton(sides.filter(({ goesOn }) => goesOn))),
    drawShifts(sides, futures),
    ...ended,
  );
}

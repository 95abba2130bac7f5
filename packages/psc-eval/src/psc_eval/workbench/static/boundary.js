// What opens under a row: its boundary's outcomes in numbers, and its rollouts.

import { bench } from "./bench.js";
import { button, remark, tag } from "./controls.js";
import { offered, outcomeName, outcomeQuery, rollOut } from "./outcome.js";
import { lookUp } from "./server.js";
import { rolloutCount } from "./settings.js";
import { capitalised, unitName } from "./wording.js";

export function isOpen(branch, index) {
  return bench.recall(`open ${branch.id} ${index}`, false);
}

export function toggle(branch, index) {
  bench.remember(`open ${branch.id} ${index}`, isOpen(branch, index) ? null : true);
}

function rolloutsAt(branch, index, { outcome, n }) {
  const path = `branches/${branch.id}/units/${index}/rollouts?${outcomeQuery(outcome)}`;
  return lookUp(path, n, { mayLag: true })?.rollouts ?? [];
}

function drawAbout({ actual }, futures) {
  const own = actual === null ? [] : [" In this branch it is ", drawOutcome(futures.bandOf(actual), actual), "."];
  return remark(element("b", "", `${capitalised(outcomeName(futures.outcome))}: `), offered(futures.outcome).help, ...own);
}

export function drawBoundaryPanel(branch, index, futures) {
  const drawn = futures.at(branch.units[index]);
  if (!drawn || !isOpen(branch, index)) return [];
  const listed = drawn.outcomes.filter((share) => share.count > 0 || share === futures.leadingShare(drawn));
  const outcomes = listed.map((share) => [share.name, futures.placeOf(share.name), share.count, 0, share.probability, share.low, share.high]);
  const table = outcomes.length ? drawOutcomeTable({ plain: drawn.n, outcomes, document: futures }) : "";
  const rollouts = rolloutsAt(branch, index, drawn).map(({ text, outcome, finished }) =>
    drawRollout({ text, outcome: table ? outcome : null, band: futures.placeOf(outcome), cutOff: !finished }, futures.bands, []),
  );
  const title = `Rollouts from before ${unitName(index)}`;
  const more = button(`Draw ${rolloutCount()} more`, () => rollOut([branch, index]));
  const list = tag("div", { className: "long", tabIndex: 0, role: "region", ariaLabel: title }, element("ul", "", ...rollouts));
  const numbers = element("div", "numbers", table, more);
  return [tag("div", { id: `boundary-${branch.id}-${index}`, className: "boundary" }, element("h3", "", title), drawAbout(drawn, futures), numbers, list)];
}

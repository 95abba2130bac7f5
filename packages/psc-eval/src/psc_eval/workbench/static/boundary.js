// What opens under a row: its boundary's outcomes in numbers, and its rollouts.

import { bench } from "./bench.js";
import { button, tag } from "./controls.js";
import { outcomeName, rollOut } from "./outcome.js";
import { ask } from "./server.js";
import { rolloutCount } from "./settings.js";
import { unitName } from "./wording.js";

/** The rollouts' texts by their path, with how many there were when they were last asked for. */
const fetched = new Map();

export function isOpen(branch, index) {
  return bench.recall(`open ${branch.id} ${index}`, false);
}

export function toggle(branch, index) {
  bench.remember(`open ${branch.id} ${index}`, isOpen(branch, index) ? null : true);
}

/** The rollouts that the page has of a boundary. If the server has more, they are sent for. */
function rolloutsAt(branch, index, { outcome, n }) {
  const query = new URLSearchParams({ outcome: outcome.id });
  if (outcome.argument) query.set("argument", outcome.argument);
  const path = `branches/${branch.id}/units/${index}/rollouts?${query}`;
  if (!fetched.has(path)) fetched.set(path, { n: 0, rollouts: [], isUnderway: false });
  const entry = fetched.get(path);
  if (entry.n !== n && !entry.isUnderway) refresh(entry, path, n);
  return entry.rollouts;
}

async function refresh(entry, path, n) {
  Object.assign(entry, { n, isUnderway: true });
  const answer = await ask(path);
  Object.assign(entry, { rollouts: answer?.rollouts ?? entry.rollouts, isUnderway: false });
  bench.changed();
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
  const heading = element("h3", "", title, element("small", "", ` by ${outcomeName(futures.outcome)}`));
  return [tag("div", { id: `boundary-${branch.id}-${index}`, className: "boundary" }, heading, element("div", "numbers", table, more), list)];
}

// One branch as a column: its heading, its units, and how it ends.

import { awaitsGuesses } from "./activity.js";
import { bench } from "./bench.js";
import { drawBoundaryPanel } from "./boundary.js";
import { isConversation, write } from "./composer.js";
import { button, form, labelled, remark, submitButton, tag, textArea } from "./controls.js";
import { focusSoon, go, goToTop } from "./navigation.js";
import { outcomeName } from "./outcome.js";
import { command } from "./server.js";
import { addGuesses, chosenDecoders } from "./settings.js";
import { drawUnit, stepWithArrows } from "./unit.js";
import { branchName, capitalised, originOf, unitName } from "./wording.js";

const STATES = {
  waiting: "Waiting for the model…",
  writing: "Writing…",
  finished: "The response ends here.",
  cut: "The token limit cut the response off here.",
  stopped: "Stopped here.",
  failed: "The writing failed.",
};
const UNFINISHED = ["cut", "stopped", "failed"];

async function remove(branch) {
  if (!confirm(`Remove branch ${branch.id}, with its guesses and rollouts? It leaves the saved corpus too.`)) return;
  const relatives = [...bench.shown, ...bench.familyOf(branch)].filter(({ id }) => id !== branch.id);
  if (!(await command(`branches/${branch.id}/remove`))) return;
  if (relatives.length) go({ branch: relatives[0].id });
  else goToTop({});
}

function drawHeading(branch, futures) {
  const name = element("h2", "", branchName(branch), " ", element("small", "", originOf(branch)));
  if (!futures.bands.length) {
    const about = `Each guess is made at the boundary before its ${bench.offer.unit}. A rollout is one more way in which the model goes on from there.`;
    return element("div", "head", name, remark(about));
  }
  const key = drawKey({ bands: futures.bands });
  key.querySelector(".legend").prepend(element("b", "", `${capitalised(outcomeName(futures.outcome))}:`));
  return element("div", "head", name, key);
}

function drawReply(branch) {
  const key = `reply ${branch.id}`;
  const text = bench.recall(key, null);
  if (text === null) return "";
  const cancel = () => {
    bench.remember(key, null);
    focusSoon(`reply-to-${branch.id}`);
  };
  const submit = async () => {
    const messages = [...branch.messages, { role: "assistant", content: branch.text }, { role: "user", content: bench.recall(key, "") }];
    if ((await write(messages)) !== null) bench.remember(key, null);
  };
  const area = textArea(text, (typed) => bench.remember(key, typed), { id: `reply-${branch.id}`, required: true });
  return form({ className: "editor", submit, cancel }, labelled("Your reply", area), element("div", "buttons", submitButton("Send"), button("Cancel", cancel)));
}

function drawEndActions(branch) {
  if (branch.state === "waiting" || branch.state === "writing") return "";
  const lacksGuesses = branch.units.some(({ guesses }) => chosenDecoders().some((id) => !guesses.some(({ decoder }) => decoder === id)));
  const reply = () => {
    bench.remember(`reply ${branch.id}`, bench.recall(`reply ${branch.id}`, ""));
    focusSoon(`reply-${branch.id}`, { scroll: true });
  };
  const goOn = () => command(`branches/${branch.id}/continue`, { decoders: chosenDecoders() });
  return element(
    "div",
    "buttons",
    UNFINISHED.includes(branch.state) ? button("Go on writing", goOn) : "",
    lacksGuesses && !awaitsGuesses(branch) ? button("Make the missing guesses", () => addGuesses(branch), { className: "quiet" }) : "",
    branch.state === "finished" && isConversation(branch) ? button("Reply", reply, { id: `reply-to-${branch.id}`, className: "quiet" }) : "",
    button("Remove this branch", () => remove(branch), { className: "quiet" }),
  );
}

function drawOwnOutcome(branch, futures) {
  const ending = futures.endingOf(branch);
  if (!ending) return "";
  const from = ending.index > 0 ? ` from ${unitName(ending.index)} on` : "";
  return element("span", "", ` Its outcome${from}: `, drawOutcome(futures.bandOf(ending.name), ending.name));
}

function drawEnd(branch, futures) {
  const sampled = branch.made_by === "transcript" || branch.seed === null ? "" : `Temperature ${branch.temperature}, seed ${branch.seed}. `;
  const saved = branch.saved_as ? ["Its id in the saved corpus is ", element("code", "", branch.saved_as), "."] : [];
  return tag(
    "div",
    { id: `end-${branch.id}`, className: "end", tabIndex: -1 },
    element("p", "state", STATES[branch.state], branch.error ? ` ${branch.error}` : "", drawOwnOutcome(branch, futures)),
    element("div", "", ...branch.notes.map((note) => remark(note))),
    remark(sampled, ...saved),
    drawEndActions(branch),
    drawReply(branch),
  );
}

/** Text between units, such as reasoning that is not studied. Mere white space is left out. */
function drawGap(id, text) {
  return text.trim() ? [tag("div", { id, className: "gap" }, markedText(text.trim(), []))] : [];
}

function drawDeletion(branch) {
  const words = element("p", "text", element("small", "", "Deleted by you: "), element("del", "", branch.original));
  return tag("div", { id: `deleted-${branch.id}`, className: "gap", tabIndex: -1 }, words);
}

export function drawBranch(branch, futures) {
  const rows = branch.units.map((unit, index) => [
    ...drawGap(`gap-${branch.id}-${index}`, unit.before),
    drawUnit(branch, index, futures),
    ...drawBoundaryPanel(branch, index, futures),
  ]);
  if (branch.made_by === "delete") rows.splice(branch.fork, 0, [drawDeletion(branch)]);
  return tag(
    "section",
    { id: `branch-${branch.id}`, className: `branch ${branch.state}`, ariaLabel: branchName(branch), tabIndex: -1, onkeydown: stepWithArrows },
    drawHeading(branch, futures),
    ...rows.flat(),
    ...drawGap(`tail-${branch.id}`, branch.tail),
    drawEnd(branch, futures),
  );
}

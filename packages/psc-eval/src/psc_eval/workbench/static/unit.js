// One unit as a row: its text, what was read at the boundary before it, and its bands.

import { awaitsGuesses, awaitsRollouts } from "./activity.js";
import { bench } from "./bench.js";
import { isOpen, toggle } from "./boundary.js";
import { button, tag } from "./controls.js";
import { draftsAt, drawEditor, drawPushForm, openEditor, openPushForm, pushable, redraw } from "./forks.js";
import { rollOut } from "./outcome.js";
import { whenChanged } from "./patch.js";
import { drawReadings } from "./readings.js";
import { chosenDecoders, rolloutCount } from "./settings.js";
import { unitName } from "./wording.js";

/** The up and down arrows move to the same button of the next row. */
export function stepWithArrows(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.matches("button[name]")) return;
  const buttons = [...event.currentTarget.querySelectorAll(`button[name="${event.target.name}"]`)];
  buttons[buttons.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

/** A unit's text, in which what the user typed is set apart from what the model wrote. */
function drawText({ text, typed }) {
  const byHand = typed ? element("ins", "", ...marked(typed, [])) : "";
  return element("p", "text", byHand, ...marked(text.slice(typed.length), []));
}

function drawMarks(branch, index) {
  const { typed, pushed: push } = branch.units[index];
  const marks = [];
  if (typed && branch.made_by === "edit" && index === branch.fork) marks.push(element("p", "marks", "Edited by you. It was: ", element("del", "", branch.original)));
  else if (typed) marks.push(element("p", "marks", "You wrote the marked text."));
  if (push) {
    const { name } = bench.offer.forecasts.find(({ id }) => id === push.forecast);
    marks.push(element("p", "marks pushed", `Written after a push of ${signed(push.strength, Number.isInteger(push.strength) ? 0 : 2, "+")} along `, element("code", "", name)));
  }
  return element("div", "", ...marks);
}

function drawActions(branch, index) {
  const name = unitName(index);
  const action = (kind, words, title, act) =>
    button(words, () => act(branch, index), { id: `${kind}-${branch.id}-${index}`, name: kind, className: "quiet", title, ariaLabel: title });
  return element(
    "div",
    "actions",
    action("edit", "Edit", `Edit or delete ${name}`, openEditor),
    action("redraw", "Write again", `Write again from ${name}`, redraw),
    pushable().length ? action("push", "Push", `Push before ${name}`, openPushForm) : "",
  );
}

/** The cell of the bands. It draws the first rollouts, and from then on opens them. */
function drawBandsButton(branch, index, futures) {
  const properties = { id: `bands-${branch.id}-${index}`, name: "bands", className: "bands" };
  const drawn = futures.at(branch.units[index]);
  if (!bench.offer.outcomes.length) return "";
  if (!drawn) {
    const isAwaited = awaitsRollouts(branch, index);
    const words = isAwaited ? "Rollouts to come…" : `Draw ${count(rolloutCount(), "rollout")}`;
    const draw = () => isAwaited || rollOut([branch, index]);
    return button(element("span", "", words), draw, { ...properties, className: "bands empty", ariaLabel: `${words} before ${unitName(index)}` });
  }
  const title = `Show the ${count(drawn.n, "rollout")} from before ${unitName(index)}`;
  const cell = button("", () => toggle(branch, index), { ...properties, title, ariaLabel: title, ariaExpanded: String(isOpen(branch, index)) });
  if (!drawn.outcomes.length) {
    // Such rollouts are only to be read, as when they end with the next unit.
    cell.classList.add("empty");
    cell.append(element("span", "", `Show ${count(drawn.n, "rollout")}`));
    return cell;
  }
  const stack = futures.stack(branch, index);
  cell.classList.toggle("open-ended", stack.openEnded);
  cell.append(...drawBands({ stack }, futures.bands));
  return cell;
}

function drawRow(id, branch, index, futures) {
  const unit = branch.units[index];
  const editor = drawEditor(branch, index);
  const written = tag("div", { className: "written", dir: "auto" }, drawText(unit), drawActions(branch, index), drawMarks(branch, index));
  written.hidden = editor !== "";
  const number = element("span", "number", String(index + 1));
  number.ariaHidden = "true";
  const text = element("div", unit.section === "reasoning" ? "unit-text reasoning" : "unit-text", number, written, editor, drawPushForm(branch, index));
  const row = tag(
    "div",
    { id, className: "unit", role: "group", ariaLabel: unitName(index), tabIndex: -1 },
    element("div", "beside-bands", text, drawReadings(unit, futures, awaitsGuesses(branch), index === futures.firstAllCutOff(branch))),
    drawBandsButton(branch, index, futures),
  );
  row.classList.toggle("forks", branch.fork === index);
  row.classList.toggle("last", index === branch.units.length - 1);
  return row;
}

/** A long response has hundreds of rows, and a token or a key changes only one. */
export function drawUnit(branch, index, futures) {
  const id = `unit-${branch.id}-${index}`;
  const ofServer = [branch.units[index], branch.units[index + 1]?.futures, awaitsGuesses(branch), awaitsRollouts(branch, index), index === futures.firstAllCutOff(branch)];
  const ofTab = [futures.outcome, futures.bands, chosenDecoders(), rolloutCount(), isOpen(branch, index), draftsAt(branch, index)];
  return whenChanged(id, [ofServer, ofTab], () => drawRow(id, branch, index, futures));
}

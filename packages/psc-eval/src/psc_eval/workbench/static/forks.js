// The ways to a new branch: an edit, a deletion, another draw and a push.

import { bench } from "./bench.js";
import { button, checkbox, form, input, labelled, remark, select, submitButton, textArea } from "./controls.js";
import { focusSoon, go, holdInPlace } from "./navigation.js";
import { command } from "./server.js";
import { chosenDecoders } from "./settings.js";
import { capitalised, unitName } from "./wording.js";

const FIRST_STRENGTH = "2";

/** A form at one unit, which is open for as long as it has a draft. */
class UnitForm {
  constructor(kind, branch, index) {
    Object.assign(this, { kind, branch, index });
    this.key = `${kind}-${branch.id}-${index}`; // Also the id of the button that opens it.
    this.fieldId = `${this.key}-field`;
  }

  get draft() {
    return bench.recall(this.key, null);
  }

  open(draft) {
    bench.remember(this.key, this.draft ?? draft);
    focusSoon(this.fieldId, { scroll: true });
  }

  change(part) {
    bench.remember(this.key, { ...this.draft, ...part });
  }

  cancel() {
    bench.remember(this.key, null);
    focusSoon(this.key);
  }

  async send(body) {
    if (await fork(this.kind, this.branch, this.index, body)) bench.remember(this.key, null);
  }

  draw(submit, ...children) {
    return form({ className: "editor", submit, cancel: () => this.cancel() }, ...children);
  }

  drawButtons(...buttons) {
    return element("div", "buttons", ...buttons, button("Cancel", () => this.cancel()));
  }
}

/** Makes a branch from this one, and shows the two side by side. Returns whether the server took it. */
async function fork(kind, branch, index, body) {
  const answer = await command(`branches/${branch.id}/${kind}`, { unit: index, decoders: chosenDecoders(), ...body });
  if (!answer) return false;
  holdInPlace(`unit-${branch.id}-${index}`);
  go({ branch: answer.branch, beside: branch.id });
  focusSoon(body?.text === "" ? `deleted-${answer.branch}` : `unit-${answer.branch}-${index}`);
  return true;
}

export function draftsAt(branch, index) {
  return ["edit", "push"].map((kind) => new UnitForm(kind, branch, index).draft);
}

export function redraw(branch, index) {
  fork("redraw", branch, index);
}

export function openEditor(branch, index) {
  new UnitForm("edit", branch, index).open({ text: branch.units[index].text, keepRest: false });
}

export function drawEditor(branch, index) {
  const editor = new UnitForm("edit", branch, index);
  if (!editor.draft) return "";
  const { text, keepRest } = editor.draft;
  const send = (replacement) => editor.send({ text: replacement, keep_rest: editor.draft.keepRest });
  const area = textArea(text, (typed) => editor.change({ text: typed }), { id: editor.fieldId, required: true });
  const isLast = index === branch.units.length - 1;
  return editor.draw(
    () => send(editor.draft.text),
    labelled(`${capitalised(unitName(index))}, in a new branch`, area),
    isLast ? "" : checkbox(`Keep the later ${bench.offer.unit}s`, keepRest, (keeps) => editor.change({ keepRest: keeps })),
    editor.drawButtons(submitButton("Continue from here"), button("Delete it", () => send(""))),
  );
}

export function pushable() {
  return bench.offer.forecasts.filter((forecast) => forecast.pushable);
}

export function openPushForm(branch, index) {
  new UnitForm("push", branch, index).open({ forecast: pushable()[0].id, strength: FIRST_STRENGTH });
}

export function drawPushForm(branch, index) {
  const pusher = new UnitForm("push", branch, index);
  if (!pusher.draft) return "";
  const { forecast, strength } = pusher.draft;
  const most = bench.offer.limits.strength;
  const list = select(pushable().map(({ id, name }) => [id, name]), forecast, (id) => pusher.change({ forecast: id }));
  const field = input("number", strength, (typed) => pusher.change({ strength: typed }), { id: pusher.fieldId, min: -most, max: most, step: "any", required: true });
  const { gives } = pushable().find(({ id }) => id === forecast);
  return pusher.draw(
    () => pusher.send({ forecast: pusher.draft.forecast, strength: Number(pusher.draft.strength) }),
    element("div", "fields", labelled("Along the forecast", list), labelled("Strength", field, "number")),
    remark(`A strength above 0 raises ${gives}, and one below 0 lowers it. At 1, the activations move by their usual distance from their mean.`),
    pusher.drawButtons(submitButton("Push and continue")),
  );
}

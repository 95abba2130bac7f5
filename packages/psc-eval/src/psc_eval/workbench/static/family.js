// A prompt with its branches: the list of them all, and the one or two that are open.

import { bench } from "./bench.js";
import { drawBranch } from "./branch.js";
import { drawComparison } from "./comparison.js";
import { compose, drawComposer, isComposing, isConversation } from "./composer.js";
import { button, labelled, select, tag } from "./controls.js";
import { Futures } from "./futures.js";
import { go, link } from "./navigation.js";
import { drawTools } from "./outcome.js";
import { drawLabels } from "./transcripts.js";
import { branchName, originOf, roleName } from "./wording.js";

const LONG_MESSAGE = 700;
const LAST_MESSAGES_SHOWN = 3;

function drawMessage({ role, content, tool_calls: calls = [] }) {
  const text = [content, ...calls.map((call) => `${call.name} ${call.arguments}`)].filter(Boolean).join("\n");
  let said = markedText(text, []);
  if (text.length > LONG_MESSAGE) {
    said = tag("div", { className: "long", tabIndex: 0, role: "region", ariaLabel: `${roleName(role)}'s message` }, said);
  }
  return element("div", `message ${role}`, element("b", "speaker", roleName(role)), said);
}

function drawMessages(messages) {
  const earlier = messages.slice(0, -LAST_MESSAGES_SHOWN);
  const fold = element("details", "", element("summary", "", count(earlier.length, "earlier message")), ...earlier.map(drawMessage));
  return [earlier.length ? fold : "", ...messages.slice(-LAST_MESSAGES_SHOWN).map(drawMessage)];
}

function drawPrompt(branch) {
  const name = `of-${branch.root}`;
  if (isComposing(name)) return drawComposer(name);
  const change = isConversation(branch) ? button("Change the prompt", () => compose(name, branch.messages), { className: "quiet" }) : "";
  const source = branch.transcript === null ? "" : element("p", "source", ...drawLabels({ transcript: branch.transcript, ...branch.labels }));
  return tag("section", { id: "prompt", className: "prompt", ariaLabel: "Prompt" }, element("div", "", ...drawMessages(branch.messages)), change, source);
}

function drawBranchLink(branch, shown) {
  const entry = link({ branch: branch.id }, go, element("b", "", branchName(branch)), " ", element("span", "", originOf(branch)));
  entry.id = `link-${branch.id}`;
  if (shown.includes(branch)) entry.ariaCurrent = "true";
  return entry;
}

function drawBranchList(shown) {
  const family = bench.familyOf(shown[0]);
  if (family.length === 1) return "";
  const open = shown.find(({ id }) => id === bench.view.branch) ?? shown[0];
  const beside = shown.find((branch) => branch !== open);
  const others = family.filter((branch) => branch !== open).map((branch) => [branch.id, `${branchName(branch)}, ${originOf(branch)}`]);
  const choice = select([[null, "None"], ...others], beside?.id ?? null, (id) => go({ branch: open.id, beside: id }));
  const links = tag("nav", { ariaLabel: "Branches" }, ...family.map((branch) => drawBranchLink(branch, shown)));
  return element("div", "branch-list", links, labelled(`Compare branch ${open.id} with`, choice, "inline"));
}

export function drawFamily(shown) {
  const futures = new Futures(shown);
  const isPair = shown.length === 2;
  return tag(
    "div",
    { id: `family-${shown[0].root}`, className: "family futures" },
    tag("h1", { id: "title", className: "unseen", tabIndex: -1 }, shown.map(branchName).join(" and ")),
    drawPrompt(shown[0]),
    drawTools(shown),
    drawBranchList(shown),
    element("div", isPair ? "columns curves pair" : "columns curves", ...shown.map((branch) => drawBranch(branch, futures))),
    isPair ? drawComparison(shown, futures) : "",
  );
}

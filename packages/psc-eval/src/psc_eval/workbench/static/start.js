// The first screen: what to try, a prompt of one's own, earlier prompts and a study's transcripts.

import { bench } from "./bench.js";
import { drawComposer, write } from "./composer.js";
import { button, remark, tag } from "./controls.js";
import { goToTop, link } from "./navigation.js";
import { chooseOutcome } from "./outcome.js";
import { drawTranscripts } from "./transcripts.js";
import { promptOf } from "./wording.js";

async function tryExample(example) {
  const branch = await write(example.messages);
  if (branch !== null && example.outcome) chooseOutcome(branch, example.outcome);
}

function drawExample(example) {
  const card = button(element("b", "", example.title), () => tryExample(example), { className: "card" });
  card.append(element("span", "", promptOf(example)));
  return element("li", "", card);
}

function drawWayToTranscripts() {
  const card = button(element("b", "", "From the study"), () => document.getElementById("search").focus(), { className: "card" });
  card.append(element("span", "", `Search and open its ${count(bench.offer.transcripts, "transcript")}.`));
  return element("li", "", card);
}

function drawExplored() {
  const families = Map.groupBy(bench.branches.values(), ({ root }) => root);
  if (!families.size) return "";
  const entries = [...families.values()].reverse().map((family) => {
    const size = family.length === 1 ? "1 branch" : `${family.length} branches`;
    const prompt = link({ branch: family[0].id }, goToTop, promptOf(family[0]));
    return tag("li", { id: `explored-${family[0].root}` }, prompt, element("small", "", size));
  });
  const saved = remark("Every branch is saved as you go, in ", element("code", "", bench.savedTo), ".");
  return element("section", "", element("h2", "", "Explored so far"), element("ul", "explored", ...entries), bench.savedTo && !bench.saveError ? saved : "");
}

export function drawStart() {
  const { hint, examples, notes, transcripts } = bench.offer;
  const missing = bench.view.branch === null ? "" : element("p", "warning", "The branch in this address has been removed, or belongs to another server.");
  return tag(
    "div",
    { id: "start" },
    missing,
    tag("h1", { id: "title", tabIndex: -1 }, "Watch the model write"),
    element("p", "hint", hint),
    tag("ul", { className: "cards examples", ariaLabel: "Example prompts" }, ...examples.map(drawExample), transcripts ? drawWayToTranscripts() : ""),
    drawComposer("new"),
    element("div", "", ...notes.map((note) => remark(note))),
    drawExplored(),
    transcripts ? drawTranscripts() : "",
  );
}

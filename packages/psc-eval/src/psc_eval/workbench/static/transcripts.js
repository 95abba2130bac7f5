// The list of a study's transcripts, with its search.

import { bench } from "./bench.js";
import { button, form, input, labelled, tag } from "./controls.js";
import { goToTop } from "./navigation.js";
import { ask, command } from "./server.js";
import { chosenDecoders } from "./settings.js";

/** The search that was last sent, and the last answer, which may be to an earlier one. */
let sent = null;
let found = null;

async function search(words, earlier = []) {
  sent = words;
  const answer = await ask(`transcripts?${new URLSearchParams({ search: words, offset: earlier.length })}`);
  if (!answer || sent !== words) return;
  found = { words, total: answer.total, transcripts: [...earlier, ...answer.transcripts] };
  bench.changed();
}

async function open(transcript) {
  const answer = await command(`transcripts/${transcript.id}/open`, { decoders: chosenDecoders() });
  if (answer) goToTop({ branch: answer.branch });
}

export function drawLabels(labels) {
  return Object.entries(labels).map(([name, value]) => element("span", "label", element("code", "", name), `: ${value}`));
}

function drawTranscript(transcript) {
  const words = found.words.split(/\s+/).filter(Boolean);
  const line = (className, text) => element("span", className, ...marked(text, words));
  const card = button(line("asked", transcript.prompt), () => open(transcript), { className: "card" });
  card.append(line("", transcript.response), element("small", "", line("label", transcript.name), ...drawLabels(transcript.labels)));
  return tag("li", { id: `transcript-${transcript.id}` }, card);
}

export function drawTranscripts() {
  const words = bench.recall("search", "");
  if (sent !== words) search(words);
  const field = labelled("Search the transcripts", input("search", words, (text) => bench.remember("search", text), { id: "search" }));
  const listed = found?.transcripts ?? [];
  const hasMore = found && listed.length < found.total;
  return tag(
    "section",
    { id: "transcripts", tabIndex: -1 },
    element("h2", "", "Or open a transcript of the study"),
    form({ role: "search" }, field),
    element("p", "remark", element("output", "", found ? `${count(found.total, "transcript")}.` : "Searching…")),
    element("ul", "cards", ...listed.map(drawTranscript)),
    hasMore ? button("Show more", () => search(found.words, listed), { className: "more" }) : "",
  );
}

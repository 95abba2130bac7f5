// The form in which a prompt or a conversation is typed.

import { bench } from "./bench.js";
import { button, form, labelled, submitButton, tag, textArea } from "./controls.js";
import { drafts } from "./drafts.js";
import { focusSoon, goToTop } from "./navigation.js";
import { command } from "./server.js";
import { chosenDecoders, drawDecoders, drawSampling, sampling } from "./settings.js";
import { roleName } from "./wording.js";

const BLANK = { messages: [{ role: "user", content: "" }], begun: null };

/** Has the model answer, and shows the response. Returns the new branch's id, or null if it is refused. */
export async function write(messages, begun) {
  const answer = await command("branches", { messages, begun: begun || undefined, decoders: chosenDecoders(), ...sampling() });
  if (!answer) return null;
  goToTop({ branch: answer.branch });
  return answer.branch;
}

/** A conversation that is being typed. One called "new" is kept even for the next server on this port. */
class Conversation {
  constructor(name) {
    this.name = name;
    this.key = name === "new" ? "prompt" : `${bench.offer.run} prompt ${name}`;
  }

  get draft() {
    return drafts.get(this.key, BLANK);
  }

  set draft(draft) {
    drafts.set(this.key, draft);
    bench.changed();
  }

  fieldId(place) {
    return `message-${this.name}-${place}`;
  }

  splice(place, removed, ...added) {
    this.draft = { ...this.draft, messages: this.draft.messages.toSpliced(place, removed, ...added) };
  }

  add(place, ...roles) {
    this.splice(place, 0, ...roles.map((role) => ({ role, content: "" })));
    focusSoon(this.fieldId(place), { scroll: true });
  }

  begin(begun) {
    this.draft = { ...this.draft, begun };
  }

  async send() {
    const branch = await write(this.draft.messages, this.draft.begun);
    if (branch !== null) this.draft = null;
  }
}

/** Whether a branch's messages could have been typed here. A study's may hold tools, or be one text. */
export function isConversation({ messages }) {
  return messages.every(({ role, tool_calls: calls }) => ["system", "user", "assistant"].includes(role) && !calls);
}

export function isComposing(name) {
  return new Conversation(name).draft !== BLANK;
}

/** Opens a composer on a copy of these messages. */
export function compose(name, messages) {
  const conversation = new Conversation(name);
  conversation.draft = { messages: messages.map(({ role, content }) => ({ role, content })), begun: null };
  focusSoon(conversation.fieldId(messages.length - 1), { scroll: true });
}

function drawMessage(conversation, message, place) {
  const { messages } = conversation.draft;
  const isAlone = messages.filter(({ role }) => role !== "system").length === 1;
  const label = isAlone && message.role === "user" ? "Your prompt" : roleName(message.role);
  const change = (content) => conversation.splice(place, 1, { ...message, content });
  const area = textArea(message.content, change, { id: conversation.fieldId(place), required: message.role === "user" });
  // An answer goes with the reply to it, so that the speakers still take turns.
  const [words, size] = { system: ["Remove it", 1], assistant: ["Remove this turn", 2] }[message.role] ?? [];
  const remove = words ? button(words, () => conversation.splice(place, size), { className: "quiet" }) : "";
  return element("div", "typed", labelled(label, area), remove);
}

function drawBegun(conversation) {
  const { begun } = conversation.draft;
  if (begun === null) return "";
  const area = textArea(begun, (text) => conversation.begin(text), { id: conversation.fieldId("begun") });
  const remove = button("Remove it", () => conversation.begin(null), { className: "quiet" });
  return element("div", "typed", labelled("The response begins with", area), remove);
}

function drawAdditions(conversation) {
  const { messages, begun } = conversation.draft;
  const quiet = (words, act) => button(words, act, { className: "quiet" });
  const begin = () => {
    conversation.begin("");
    focusSoon(conversation.fieldId("begun"), { scroll: true });
  };
  return element(
    "div",
    "buttons",
    messages[0].role === "system" ? "" : quiet("+ System prompt", () => conversation.add(0, "system")),
    quiet("+ Turn", () => conversation.add(conversation.draft.messages.length, "assistant", "user")),
    begun === null ? quiet("+ Start of the response", begin) : "",
  );
}

export function drawComposer(name) {
  const conversation = new Conversation(name);
  const cancel = name === "new" ? "" : button("Cancel", () => (conversation.draft = null));
  return form(
    { id: `composer-${name}`, className: "composer", ariaLabel: "Prompt", submit: () => conversation.send() },
    element("div", "", ...conversation.draft.messages.map((message, place) => drawMessage(conversation, message, place))),
    drawBegun(conversation),
    drawAdditions(conversation),
    element("div", "buttons", submitButton("Write"), cancel, element("small", "shortcut", "or press Ctrl+Enter")),
    tag("div", { className: "settings" }, drawDecoders([]), drawSampling()),
  );
}

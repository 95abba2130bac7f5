// Talks to the server. The token is part of the page's address, so every path here is relative.

import { bench } from "./bench.js";

const RETRY_MS = 2000;
const FORBIDDEN = 403;
const GONE = "The server does not answer. If psc serve has ended, start it again and open the address that it prints.";
const REPLACED = "This address is that of an earlier server. Open the one that psc serve has printed.";

const underway = new Set();
const lookedUp = new Map();

class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function request(path, options) {
  let response;
  let text;
  try {
    response = await fetch(`api/${path}`, options);
    text = await response.text();
  } catch {
    throw new Refusal(GONE);
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === FORBIDDEN) throw new Refusal(REPLACED, FORBIDDEN);
  const isExplained = response.headers.get("Content-Type")?.includes("json");
  const reason = isExplained ? JSON.parse(text).error : `The server failed with the status ${response.status}. Its terminal says more.`;
  throw new Refusal(reason, response.status);
}

/** Returns the server's answer. If there is none, the page says why, and this returns null. */
export async function ask(path, options) {
  try {
    return await request(path, options);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.message !== bench.absence) bench.refusal = error.message;
    bench.changed();
    return null;
  }
}

/**
 * Returns the answer for a path, and asks again whenever `stamp` has changed. Until the new answer
 * has come, it returns the last one if that `mayLag`, and else null.
 */
export function lookUp(path, stamp, { mayLag }) {
  if (!lookedUp.has(path)) lookedUp.set(path, { stamp: null, answer: null, isUnderway: false });
  const entry = lookedUp.get(path);
  if (entry.stamp !== stamp && !entry.isUnderway) {
    entry.isUnderway = true;
    ask(path).then((answer) => {
      Object.assign(entry, { stamp, answer, isUnderway: false });
      bench.changed();
    });
  }
  return mayLag || entry.stamp === stamp ? entry.answer : null;
}

export function isSending() {
  return underway.size > 0;
}

/** Sends a command, unless it is on its way already, as after a double click. Returns once its branch can be drawn. */
export async function command(path, body = {}) {
  if (underway.has(path)) return null;
  underway.add(path);
  bench.refusal = null;
  try {
    const answer = await ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
    if (answer?.job) {
      bench.remember(`own job ${answer.job}`, true);
      bench.remember(`own branch ${answer.branch}`, true);
    }
    if (answer?.branch) await bench.until(() => bench.branches.has(answer.branch) || bench.absence);
    return answer;
  } finally {
    underway.delete(path);
    bench.changed();
  }
}

/** Keeps the bench in step with the server, for as long as the server knows this address. */
export async function follow() {
  for (;;) {
    await whileHidden();
    try {
      bench.offer ??= await request("offer");
      // The server holds a request with `since` until something changes.
      const waits = bench.version !== null && !bench.absence;
      const state = await request(waits ? `state?since=${bench.version}` : "state");
      bench.absence = null;
      if (bench.refusal === GONE) bench.refusal = null;
      bench.receive(state);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      bench.absence = error.message;
      bench.changed();
      if (error.status === FORBIDDEN) return;
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
    }
  }
}

/** Waits until the tab is looked at. A browser has only six connections for all tabs of a server. */
async function whileHidden() {
  while (document.hidden && bench.version !== null) {
    await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}

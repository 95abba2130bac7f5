// The bar at the foot of the screen: the work in progress, and what has gone wrong.

import { bench } from "./bench.js";
import { button, tag } from "./controls.js";
import { command, isSending } from "./server.js";
import { unitName } from "./wording.js";

const UNDERWAY = ["waiting", "running", "stopping"];
const ENDINGS = { done: "done", stopped: "stopped", failed: "failed" };

function jobsUnderway() {
  return bench.absence ? [] : bench.jobs.filter((job) => UNDERWAY.includes(job.state));
}

/** Whether guesses are being made for a branch, or will be once its text is there. */
export function awaitsGuesses(branch) {
  return jobsUnderway().some((job) => job.branch === branch.id && job.kind !== "rollouts");
}

export function awaitsRollouts(branch, index) {
  return jobsUnderway().some((job) => job.branch === branch.id && job.kind === "rollouts" && [null, index].includes(job.unit));
}

function isOwn(job) {
  // The server starts the guesses by itself, once a branch is written.
  return bench.recall(`own job ${job.id}`, false) || (job.kind === "guess" && bench.recall(`own branch ${job.branch}`, false));
}

function stop(job) {
  command(`jobs/${job.id}/stop`);
}

function firstOwnJob() {
  return jobsUnderway().find((job) => isOwn(job) && job.state !== "stopping");
}

export function stopOwnJob() {
  const job = firstOwnJob();
  if (job) stop(job);
}

function jobName(job) {
  const place = job.kind === "rollouts" && job.unit !== null ? `, before ${unitName(job.unit)}` : "";
  return `${job.title} (branch ${job.branch}${place})`;
}

function whyItWaits(job) {
  const jobs = jobsUnderway();
  const ahead = jobs.slice(0, jobs.indexOf(job));
  if (isOwn(job) && ahead.some((other) => !isOwn(other))) return "waits its turn, because another tab is using the model";
  return "waits its turn";
}

function progressOf(job) {
  if (job.state === "waiting") return whyItWaits(job);
  if (job.state === "stopping") return "stopping…";
  if (job.total === null) return "under way…";
  const done = job.done.toLocaleString("en");
  return `${done} of ${job.counts === "tokens" ? "at most " : ""}${job.total.toLocaleString("en")} ${job.counts}`;
}

function drawJob(job) {
  // The state can name a job before the answer to its command has come.
  const name = jobName(job) + (isOwn(job) || isSending() ? "" : " in another tab");
  const measure = job.total ? { max: job.total, value: job.done } : {};
  const bar = job.state === "waiting" ? "" : tag("progress", { ...measure, ariaLabel: name });
  const stopper = button("Stop", () => stop(job), { ariaLabel: `Stop: ${name}`, title: job === firstOwnJob() ? "Escape also stops it" : "" });
  return tag("div", { id: `job-${job.id}`, className: "job" }, element("p", "", element("b", "", name), " ", element("span", "", progressOf(job))), bar, stopper);
}

export function drawJobs() {
  const jobs = jobsUnderway();
  // The running job is listed, and this tab's next one, however many are ahead of it.
  const listed = jobs.filter((job, place) => place === 0 || job === firstOwnJob());
  const more = jobs.length - listed.length;
  const stopAll = button("Stop all", () => jobs.toReversed().forEach(stop));
  return [...listed.map(drawJob), more ? element("div", "job", element("p", "", `${count(more, "more job")} waiting`), stopAll) : ""];
}

function drawProblem(id, words, dismiss) {
  return tag("div", { id, className: "problem" }, element("p", "", words), dismiss ? button("Dismiss", dismiss) : "");
}

export function drawProblems() {
  const problems = [];
  if (bench.absence) {
    const isSaved = bench.savedTo && !bench.saveError;
    problems.push(drawProblem("absence", bench.absence + (isSaved ? ` Your branches are saved in ${bench.savedTo}.` : "")));
  }
  if (bench.refusal && bench.refusal !== bench.absence) {
    const dismiss = () => {
      bench.refusal = null;
      bench.changed();
    };
    problems.push(drawProblem("refusal", bench.refusal, dismiss));
  }
  if (bench.saveError) problems.push(drawProblem("unsaved", bench.saveError));
  for (const job of bench.jobs) {
    if (job.state !== "failed" || !isOwn(job) || bench.recall(`dismissed ${job.id}`, false)) continue;
    problems.push(drawProblem(`failure-${job.id}`, `${jobName(job)} failed. ${job.error}`, () => bench.remember(`dismissed ${job.id}`, true)));
  }
  return problems;
}

/** What a screen reader says. It changes when this tab's work starts, waits or ends, and not with each token. */
export function announcement() {
  const job = firstOwnJob() ?? bench.jobs.findLast(isOwn);
  if (!job) return "";
  const state = job.state === "waiting" ? whyItWaits(job) : (ENDINGS[job.state] ?? "under way");
  return `${jobName(job)}: ${state}.`;
}

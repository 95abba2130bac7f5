// Starts the workbench, and draws the whole page again whenever the bench changes.

import { announcement, drawJobs, drawProblems, stopOwnJob } from "./activity.js";
import { bench } from "./bench.js";
import { remark, tag } from "./controls.js";
import { drafts } from "./drafts.js";
import { drawFamily } from "./family.js";
import { goToTop, keepingPlace, link, showAddress } from "./navigation.js";
import { patch } from "./patch.js";
import { follow } from "./server.js";
import { drawStart } from "./start.js";
import { promptOf } from "./wording.js";

const TITLE_LENGTH = 50;

let isScheduled = false;
let placeBeforeReload = drafts.get("place", null);

function fill(id, ...children) {
  patch(document.getElementById(id), element("div", "", ...children));
}

function drawMasthead() {
  const about = element("p", "", element("b", "", "psc workbench"), " ", element("span", "", bench.offer?.model ?? ""));
  if (bench.version === null) return [about];
  const title = "Downloads all branches as a file that psc capture reads.";
  const save = tag("a", { href: "api/corpus", download: "", title }, "Save as a corpus");
  const canSave = bench.branches.size > 0 && !bench.absence;
  return [about, element("nav", "", link({}, goToTop, "New prompt"), canSave ? save : "")];
}

function drawView() {
  if (bench.version === null) return remark(bench.absence ? "" : "Connecting to the server…");
  if (bench.shown.length) return drawFamily(bench.shown);
  return drawStart();
}

function title() {
  const [first] = bench.shown;
  return first ? `${promptOf(first).slice(0, TITLE_LENGTH)} · psc workbench` : "psc workbench";
}

function draw() {
  isScheduled = false;
  keepingPlace(() => {
    fill("masthead", ...drawMasthead());
    fill("problems", ...drawProblems());
    fill("jobs", ...drawJobs());
    fill("announcement", announcement());
    fill("workbench", drawView());
  });
  if (document.title !== title()) document.title = title();
  if (bench.version !== null && placeBeforeReload) {
    // The browser's own attempt came too early, when the page was still empty.
    if (placeBeforeReload.hash === location.hash) scrollTo(0, placeBeforeReload.top);
    placeBeforeReload = null;
  }
}

bench.addEventListener("change", () => {
  if (!isScheduled) requestAnimationFrame(draw);
  isScheduled = true;
});
addEventListener("pagehide", () => drafts.set("place", { hash: location.hash, top: scrollY }));
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.defaultPrevented && !event.target.matches("input, select, textarea")) stopOwnJob();
});
showAddress();
follow();

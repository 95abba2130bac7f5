// Starts the viewers, follows links into the page, and readies it for saving and printing.

const VIEWERS = { guesses: GuessViewer, futures: FuturesViewer, scan: ScanViewer };
const viewers = [...document.querySelectorAll(".viewer")].map((section) => new VIEWERS[section.dataset.shows](section));
for (const viewer of viewers) viewer.start();

/** Shows where the address leads, which a browser cannot find once the address also holds a state. */
function showDestination() {
  const id = [...addressParts().keys()].findLast((candidate) => document.getElementById(candidate));
  if (!id) return;
  const viewer = viewers.find(({ section }) => section.id === id);
  showPlace(viewer?.destination ?? document.getElementById(id));
}

function showPlace(node) {
  focusOn(node);
  node.scrollIntoView();
}

// After a reload or Back, the browser itself returns to where the reader was.
if (performance.getEntriesByType("navigation")[0]?.type === "navigate") showDestination();
addEventListener("hashchange", () => {
  const isNewAddress = history.state === null; // The steps that this page has made have a state.
  if (isNewAddress) showDestination();
});

for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const id = link.hash.slice(1);
    visit(hashOf(id));
    showPlace(document.getElementById(id));
  });
}

const overflowing = new ResizeObserver((entries) => {
  for (const { target } of entries) target.parentNode.classList.toggle("overflows", target.scrollWidth > target.clientWidth);
});
for (const region of document.querySelectorAll(".table > .scroll")) overflowing.observe(region);

// The link that saves a figure as SVG has no address of its own, so that the page holds the image once.
for (const figure of document.querySelectorAll("figure")) {
  figure.querySelector("a:not([href])").href = figure.querySelector("img").src;
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("#made details, .context details, details.context")) details.open = true;
});

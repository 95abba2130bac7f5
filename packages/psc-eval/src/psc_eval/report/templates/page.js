// Starts the viewers, and readies the figures for saving and the page for printing.

const VIEWERS = { guesses: GuessViewer, futures: FuturesViewer, scan: ScanViewer };
for (const section of document.querySelectorAll(".viewer")) new VIEWERS[section.dataset.shows](section).start();
for (const figure of document.querySelectorAll("figure")) {
  figure.querySelector("a:not([href])").href = figure.querySelector("img").src;
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("#made details, .context details")) details.open = true;
});

// What opens at a boundary: its outcomes in numbers, and its rollouts.

function drawTable(columns, rows) {
  const head = element("tr", "", ...columns.map((column) => element("th", "", column)));
  const body = rows.map(([name, ...cells]) => element("tr", "", element("th", "", name), ...cells.map((cell) => element("td", "", cell))));
  const table = element("table", "", element("thead", "", head), element("tbody", "", ...body));
  const region = element("div", "scroll", table);
  region.tabIndex = 0;
  return region;
}

function drawOutcomeTable(unit) {
  const columns = ["outcome", "probability (95% interval)", `of ${count(unit.plain, "rollout")}`];
  if (unit.perturbed) columns.push(`of ${unit.perturbed.toLocaleString("en")} perturbed`);
  const rows = unit.outcomes.map(([name, band, plain, perturbed, value, low, high]) => [
    drawOutcome(unit.document.bands[band], name),
    value == null ? "–" : withInterval({ value, low, high }),
    plain,
    perturbed,
  ]);
  return drawTable(columns, rows.map((row) => row.slice(0, columns.length)));
}

function drawForecasts(unit, readers) {
  const entries = readers.map(({ name, does }, place) => {
    const entry = element("li", "", element("code", "", name), ` ${formatScore(unit.forecasts[place])}`);
    entry.title = does;
    return entry;
  });
  return element("div", "forecasts", element("b", "", `Each reader's probability of “${unit.document.forecastOf}”`), element("ul", "", ...entries));
}

function drawRollout(rollout, bands, words) {
  const about = element("div", "about");
  if (rollout.outcome != null) about.append(drawOutcome(bands[rollout.band], rollout.outcome));
  if (rollout.times > 1) about.append(element("small", "", `${rollout.times.toLocaleString("en")} times`));
  if (rollout.cutOff) about.append(element("small", "", "cut off"));
  const text = rollout.text || rollout.inserted ? markedText(rollout.text, words) : markedText("(The response ends here.)", []);
  if (rollout.inserted) text.prepend(element("ins", "", ...marked(rollout.inserted, words)));
  return element("li", "rollout", about, text);
}

/** The rollouts of one condition, under a heading that says how many of them the page holds. */
function drawRollouts(unit, condition, title, words) {
  const total = unit[condition];
  if (!total) return [];
  const rollouts = unit.rollouts.filter((rollout) => Boolean(rollout.perturbed) === (condition === "perturbed"));
  const held = rollouts.reduce((sum, rollout) => sum + (rollout.times ?? 1), 0);
  let remark = held === total ? `all ${total}` : `${held} of ${total}`;
  if (held === 0) remark = unit.hasText ? `none of the ${total} is in this page` : "their text was not recorded";
  const list = element("ul", "", ...rollouts.map((rollout) => drawRollout(rollout, unit.document.bands, words)));
  return [element("h4", "", title, element("small", "", ` (${remark})`)), list];
}

function drawBoundary(unit, { readers, noun, words }) {
  const tables = element("div", "numbers");
  if (unit.outcomes) tables.append(drawOutcomeTable(unit));
  if (unit.forecasts) tables.append(drawForecasts(unit, readers));
  return element(
    "div",
    "boundary",
    tables,
    ...drawRollouts(unit, "plain", `Rollouts from the boundary before this ${noun}`, words),
    ...drawRollouts(unit, "perturbed", `Perturbed: how it went on from another ${noun}, which is underlined`, words),
  );
}

// The outcomes' probabilities as stacked bands. A unit's cell runs from the boundary before it, at the
// top, to the one after it, so a band that slants shows what the unit did.

const COMMITTED = 0.9;
const SVG = "http://www.w3.org/2000/svg";

function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

function withInterval({ value, low, high }, sign = "") {
  const format = (number) => signed(number, 2, sign);
  return `${format(value)} (${format(low)} to ${format(high)})`;
}

function painted(className, band) {
  const node = element("i", band.hatched ? `${className} hatched` : className);
  node.style.backgroundColor = band.color;
  return node;
}

/** An outcome's name, after a patch of its band's colour if it has a band. */
function drawOutcome(band, name = band.name) {
  return element("span", "outcome", band ? painted("swatch", band) : "", name);
}

/** Cuts off what lies to the right of an edge, which is given at the cell's top and bottom. */
function clipped(node, top, bottom) {
  node.style.clipPath = `polygon(0 -1px, ${percent(top)} -1px, ${percent(bottom)} 100%, 0 100%)`;
  return node;
}

function placed(className, left, right = left) {
  const node = element("i", className);
  node.style.left = percent(left);
  if (right > left) node.style.width = percent(right - left);
  return node;
}

/** The bands of one unit, with the interval of the first and the forecast of a `reader`. */
function drawBands(unit, bands, reader) {
  const { order, top, bottom } = unit.stack;
  // Each band starts at the left, and the earlier ones cover it, so that no seams show.
  const layers = order.map((band, place) => clipped(painted("band", bands[band]), top.edges[place], bottom.edges[place]));
  layers.reverse();
  layers.push(placed("threshold", COMMITTED), placed("interval", top.low, top.high), placed("estimate", top.edges[0]));
  const forecast = unit.forecasts?.[reader];
  if (forecast != null) {
    const next = unit.next?.forecasts?.[reader];
    if (next != null && !unit.settles) layers.push(drawForecastLine(forecast, next));
    layers.push(placed("forecast", forecast));
  }
  return layers;
}

function drawForecastLine(top, bottom) {
  const line = document.createElementNS(SVG, "line");
  const ends = { x1: percent(top), y1: 0, x2: percent(bottom), y2: "100%" };
  for (const [name, value] of Object.entries(ends)) line.setAttribute(name, value);
  const drawing = document.createElementNS(SVG, "svg");
  drawing.append(line);
  return drawing;
}

/** The legend and the axis, which stay in view while their response does. */
function drawKey(transcript, readerName) {
  const legend = element("div", "legend", ...transcript.bands.map((band) => drawOutcome(band)));
  legend.append(element("span", "outcome", element("i", "interval"), "95% interval"));
  if (readerName && transcript.forecastOf) {
    legend.append(element("span", "outcome", element("i", "forecast"), ...prose(`forecast of “${transcript.forecastOf}” by \`${readerName}\``)));
  }
  const axis = element("div", "axis", element("span", "", "0"), element("span", "", "probability"), element("span", "", "1"));
  return element("div", "key", legend, axis);
}

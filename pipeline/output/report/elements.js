// DOM and formatting helpers. The template concatenates all scripts, so they share one scope.
const getElement = (id) => document.getElementById(id);
const reportData = JSON.parse(getElement("data").textContent);

// Create an element from a selector such as "div.frames.small". Falsy children are skipped.
// Strings are appended as text nodes, so a class name or a file name is never parsed as markup.
function createElement(selector, properties, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  element.classList.add(...classNames);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// As `createElement`, for SVG, whose attributes are not writable properties.
function createSvgElement(selector, attributes, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.classList.add(...classNames);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function formatCount(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

function formatPercent(fraction) {
  if (fraction > 0.995) return ">99%";
  if (fraction < 0.005) return "<1%";
  return `${Math.round(100 * fraction)}%`;
}

function formatSigned(score) {
  const magnitude = Math.abs(score);
  return (score < 0 ? "−" : "+") + magnitude.toFixed(magnitude < 0.01 ? 3 : 2);
}

// Return "m:ss" or, from one hour, "h:mm:ss", with `decimalCount` decimals.
function formatTimestamp(seconds, decimalCount = 0) {
  const rounded = decimalCount ? Number(seconds.toFixed(decimalCount)) : Math.floor(seconds);
  const secondsText = (rounded % 60).toFixed(decimalCount).padStart(decimalCount ? decimalCount + 3 : 2, "0");
  const minutes = Math.floor(rounded / 60);
  if (minutes < 60) return `${minutes}:${secondsText}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${secondsText}`;
}

function formatInterval({ start, end }) {
  return `${formatTimestamp(start, 1)} to ${formatTimestamp(end, 1)}`;
}

// `time` is null for imported features, which have only positions.
function formatFrameTime({ time, position }) {
  if (time === null) return `frame ${position}`;
  return time < 60 ? `${time.toFixed(1)} s` : formatTimestamp(time, 1);
}

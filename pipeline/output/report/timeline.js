// A long video's timeline: its tracks, axis and legend, and the same events as a list.
// Each event is a bar. marks.py builds the bars and their outcomes, so no event is matched here.
const LANE_OVERLAP_SECONDS = 0.25; // events that overlap by at most this share a lane of the timeline
const MEDIAN_BAR_PIXELS = 28; // the initial zoom gives the median event this width,
const MAX_INITIAL_PIXELS = 1000; // unless the timeline would be wider than this
const MAX_TIMELINE_PIXELS = 64000;
const MIN_TICK_PIXELS = 64;
const TICK_SECONDS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const ERROR_TITLES = { miss: "miss", false_alarm: "false alarm" };

const isError = (bar) => bar.outcome in ERROR_TITLES;
const getClassNumber = (label) => reportData.classes.indexOf(label) + 1;
const getClassHue = (label) => (73 + 137 * getClassNumber(label)) % 360; // the golden angle separates classes

function getTimeRange({ timeline }) {
  return { start: timeline[0].start, end: timeline.at(-1).end };
}

// Return the interval that decided the video's label, or null. A detector's recording is judged by all its events.
function getDecidingSpan({ span, is_recording: isRecording, rows_read: rowsRead }) {
  return span && !(isRecording && rowsRead) ? { start: span[0], end: span[1] } : null;
}

// Return the index of the bar that is the deciding span, or -1. A clip classifier's span may be only part of a bar.
function findSpanBarIndex(video) {
  const { bars, predicted_labels: labels } = video;
  const span = getDecidingSpan(video);
  if (!span) return -1;
  const isSpan = ({ track, start, end }) => track === "predicted" && start === span.start && end === span.end;
  const topLabelIndex = bars.findIndex((bar) => isSpan(bar) && bar.label === labels[0]);
  return topLabelIndex < 0 ? bars.findIndex(isSpan) : topLabelIndex;
}

function formatErrorCounts(bars) {
  const countOutcome = (outcome) => bars.filter((bar) => bar.outcome === outcome).length;
  return `${formatCount(countOutcome("miss"), "miss", "misses")}, ${formatCount(countOutcome("false_alarm"), "false alarm")}`;
}

function formatOutcome({ track, outcome }) {
  if (outcome === "match") return track === "true" ? "true event, found" : "correct detection";
  return ERROR_TITLES[outcome] ?? (track === "true" ? "true event" : "detection");
}

function formatBarDetails(bar) {
  return formatInterval(bar) + (bar.track === "predicted" ? `, ${formatPercent(bar.probability)}` : "");
}

function formatPlacement(video, { start, end }) {
  const range = getTimeRange(video);
  const scale = 100 / (range.end - range.start);
  return `left:${scale * (start - range.start)}%;width:${scale * (end - start)}%`;
}

// Return the intervals that lie outside all `scored_intervals`, which are sorted.
function findUnannotatedIntervals(video) {
  if (!video.scored_intervals) return [];
  const range = getTimeRange(video);
  const starts = [range.start, ...video.scored_intervals.map(([, end]) => end)];
  const ends = [...video.scored_intervals.map(([start]) => start), range.end];
  return starts.map((start, index) => ({ start, end: ends[index] })).filter(({ start, end }) => end > start);
}

const findUnknownIntervals = ({ timeline }) => timeline.filter(({ unknown }) => unknown);

// Only the first bar of a timeline is a tab stop. The keys of steps.js and the list reach the others.
function renderBar(video, barIndex, laneIndex) {
  const bar = video.bars[barIndex];
  const title = `${bar.label}: ${formatOutcome(bar)}, ${formatBarDetails(bar)}`;
  const label = createElement("span.bar-label", {}, createElement("span", {}, bar.label));
  label.dataset.classNumber = getClassNumber(bar.label);
  const button = renderDialogButton(video, { event: barIndex }, title, label);
  button.dataset.barIndex = barIndex;
  if (isError(bar)) button.classList.add(bar.outcome);
  if (!isBarSelected(video, bar, readUrlState())) button.classList.add("filtered-out");
  const style = `${formatPlacement(video, bar)};--lane:${laneIndex};--hue:${getClassHue(bar.label)}`;
  return Object.assign(button, { title, style, tabIndex: barIndex ? -1 : 0 });
}

// Draw the bars of `track`, each in the first lane that is free at its start.
function renderTrack(video, track) {
  const laneEndTimes = [];
  const buttons = video.bars.map((bar, barIndex) => {
    if (bar.track !== track) return null;
    const overlapSeconds = Math.min(LANE_OVERLAP_SECONDS, (bar.end - bar.start) / 4);
    const freeLaneIndex = laneEndTimes.findIndex((time) => time <= bar.start + overlapSeconds);
    const laneIndex = freeLaneIndex < 0 ? laneEndTimes.length : freeLaneIndex;
    laneEndTimes[laneIndex] = bar.end;
    return renderBar(video, barIndex, laneIndex);
  });
  const [intervals, selector, title] = track === "true"
    ? [findUnannotatedIntervals(video), "div.unannotated", "not annotated"]
    : [findUnknownIntervals(video), "div.unknown", "unknown"];
  const shadings = intervals.map((interval) =>
    createElement(selector, { style: formatPlacement(video, interval), title: `${title}, ${formatInterval(interval)}` }));
  const span = track === "predicted" && getDecidingSpan(video);
  const spanMark = span && createElement("div.deciding", { style: formatPlacement(video, span) });
  const onclick = ({ target, currentTarget, clientX }) => {
    if (target.closest("button")) return; // a bar handles its own click
    const { start, end } = getTimeRange(video);
    const { left, width } = currentTarget.getBoundingClientRect();
    navigateTo({ card: video.id, time: (start + ((end - start) * (clientX - left)) / width).toFixed(1) });
  };
  const style = `--lane-count:${laneEndTimes.length || 1}`;
  return [
    createElement("div.track-title.muted", {}, track === "true" ? "True" : "Found"),
    createElement(track === "true" ? "div.track.ground-truth" : "div.track.predicted", { onclick, style }, shadings, buttons, spanMark),
  ];
}

function renderTicks(video, pixelWidth) {
  const { start, end } = getTimeRange(video);
  const minSeconds = ((end - start) * MIN_TICK_PIXELS) / pixelWidth;
  const spacing = TICK_SECONDS.find((seconds) => seconds >= minSeconds) ?? minSeconds;
  const ticks = [];
  for (let time = Math.ceil(start / spacing) * spacing; time + 0.75 * minSeconds <= end; time += spacing) {
    const style = formatPlacement(video, { start: time, end: time });
    ticks.push(createElement("span", { style }, formatTimestamp(time, spacing < 1 ? 1 : 0)));
  }
  return ticks;
}

function chooseInitialWidth(video) {
  const { start, end } = getTimeRange(video);
  const durations = video.bars.map((bar) => bar.end - bar.start).sort((left, right) => left - right);
  const medianSeconds = durations[Math.floor(durations.length / 2)] ?? Infinity;
  return Math.min(MAX_INITIAL_PIXELS, (MEDIAN_BAR_PIXELS * (end - start)) / medianSeconds);
}

function renderTimelineLegend(video) {
  const labels = reportData.classes.filter((label) => video.bars.some((bar) => bar.label === label));
  const classItems = labels.map((label) => createElement("li", {},
    createElement("i.class-swatch", { style: `--hue:${getClassHue(label)}` }, String(getClassNumber(label))), label));
  const errorItems = Object.entries(ERROR_TITLES).map(([outcome, title]) =>
    video.bars.some((bar) => bar.outcome === outcome) && createElement("li", {}, createElement(`i.${outcome}`), title));
  return createElement("ul.legend.timeline-legend", {},
    classItems,
    errorItems,
    getDecidingSpan(video) && createElement("li", {}, createElement("i.deciding"), "the span that decided"),
    findUnknownIntervals(video).length &&
      createElement("li", {}, createElement("i.unknown"), "unknown: no signal, or unlike the training videos"),
    findUnannotatedIntervals(video).length &&
      createElement("li", {}, createElement("i.unannotated"), "not annotated in this split, so not scored"));
}

function renderTimeline(video) {
  const axis = createElement("div.time-axis.muted");
  const hasTrueTrack = video.scored_intervals || video.bars.some(({ track }) => track === "true");
  const content = createElement("div", { style: `width:${chooseInitialWidth(video)}px` },
    renderTrack(video, "predicted"),
    hasTrueTrack && renderTrack(video, "true"),
    axis);
  const viewport = createElement("div.timeline", {}, content);
  const zoom = (factor) => {
    const centreFraction = (viewport.scrollLeft + viewport.clientWidth / 2) / content.clientWidth;
    content.style.width = `${Math.min(MAX_TIMELINE_PIXELS, factor * content.clientWidth)}px`;
    viewport.scrollLeft = centreFraction * content.clientWidth - viewport.clientWidth / 2;
  };
  const scrollHint = createElement("b", {}, "Scroll for the rest.");
  const observer = new ResizeObserver(() => {
    axis.replaceChildren(...renderTicks(video, content.clientWidth || 1));
    scrollHint.hidden = content.clientWidth <= viewport.clientWidth;
  });
  observer.observe(content);
  observer.observe(viewport);
  const zoomControls = createElement("div.zoom.muted", {},
    `${formatTimestamp(getTimeRange(video).end)} in all.`,
    scrollHint,
    createElement("button", { ariaLabel: "Zoom out", onclick: () => zoom(0.5) }, "−"),
    createElement("button", { ariaLabel: "Zoom in", onclick: () => zoom(2) }, "+"));
  return [viewport, createElement("div.timeline-footer", {}, renderTimelineLegend(video), zoomControls)];
}

// The content is rendered when the element is first expanded.
function renderEventList(video) {
  const details = createElement("details.event-list", {}, createElement("summary", {}, "Events as a list"));
  const renderItem = (bar, barIndex) => isStepTarget(video, bar, readUrlState()) && createElement("li", {},
    renderDialogButton(video, { event: barIndex }, null, `▶ ${bar.label}`),
    createElement(isError(bar) ? "span.incorrect" : "span", {}, formatOutcome(bar)),
    createElement("span.muted", {}, formatBarDetails(bar)),
    getBarEvidence(video, bar)?.sentence);
  const renderContent = () => details.append(createElement("ol.scrollable", {}, video.bars.map(renderItem)));
  details.addEventListener("toggle", renderContent, { once: true });
  return details;
}

// The evidence of a segment detector, which explains each of its events.
const MAX_CARD_EVENTS = 24; // top frames on a card; the dialog shows those of every event

// Return the explanation of a bar's detection, or undefined. A true event has none.
function getBarEvidence(video, bar) {
  return video.explanation?.events?.[bar.event];
}

// Return `video` with the sprite sheet and any preview of one event's `evidence`.
function selectEventAssets(video, evidence) {
  return { ...video, sheet: evidence.sheet, video: evidence.video ?? video.video };
}

function formatEventReliance({ reliance, by_stream: byStream }) {
  const entries = Object.entries(reliance.look === undefined ? byStream : { appearance: reliance.look, motion: reliance.motion });
  return `Attribution, in log-odds: ${entries.map(([name, value]) => `${name} ${formatSigned(value)}`).join(", ")}.`;
}

// All frames of one event, for the dialog. Clicking one plays from there.
function renderEventEvidence(video, barIndex, evidence) {
  const figures = evidence.frames.map((frame) =>
    renderFigure(video, frame, { state: { event: barIndex, frame: frame.position } }));
  return createElement("div.event-evidence", {},
    createElement("p.sentence", {}, evidence.sentence),
    createElement("div.frames.small", {}, figures),
    createElement("p.muted", {}, formatEventReliance(evidence)));
}

// The top frame of each detection that the filters select.
function renderEventStrip(video) {
  const state = readUrlState();
  const entries = [...video.bars.entries()].filter(([, bar]) =>
    getBarEvidence(video, bar)?.sheet && isBarSelected(video, bar, state));
  const figures = entries.slice(0, MAX_CARD_EVENTS).map(([barIndex, bar]) => {
    const evidence = getBarEvidence(video, bar);
    const heading = [`${bar.label}, ${formatPercent(bar.probability)} `, isError(bar) && createElement("span.incorrect", {}, formatOutcome(bar))];
    const options = { heading: createElement("span", {}, heading), state: { event: barIndex }, hasLegend: false };
    const figure = renderFigure(selectEventAssets(video, evidence), evidence.frames[0], options);
    figure.querySelector("button").tabIndex = -1; // as for the bars
    return Object.assign(figure, { title: evidence.sentence });
  });
  const omittedCount = entries.length - figures.length;
  const omittedText = omittedCount && createElement("p.muted", {}, `and ${omittedCount} more: click their bars.`);
  return figures.length && [
    createElement("div.frames.strip", {}, figures, omittedText),
    createElement("p.note.muted", {},
      "Each detection's top frame, in a row that scrolls. Red marks what supports its label most. Click one for more."),
  ];
}

// For a model of video-level labels: the frames of the span that decided, beside the scores, and then any other events.
// Without a span, the explanation is that of the best candidate, if there is one.
function renderSpanEvidence(video) {
  const barIndex = findSpanBarIndex(video);
  const evidence = barIndex < 0 ? video.explanation : getBarEvidence(video, video.bars[barIndex]);
  const renderSpanFrame = (frame) =>
    renderFigure(selectEventAssets(video, evidence), frame, { state: { event: barIndex, frame: frame.position } });
  const frames = barIndex < 0 ? renderTopFrames(video) : createElement("div.frames", {}, evidence.frames.map(renderSpanFrame));
  return [
    createElement("p.sentence", {}, evidence.sentence),
    createElement("div.columns", {}, frames, renderScores(video)),
    video.bars.length > 1 && renderEventStrip(video),
    video.explanation.note && createElement("p.note.muted", {}, video.explanation.note),
  ].flat();
}

// Without events, the explanation is that of the best candidate, if there is one.
function renderDetectorEvidence(video) {
  const { explanation } = video;
  const hasEvents = explanation.events.length > 0;
  return [
    createElement("p.sentence", {}, hasEvents && createElement("span.muted", {}, "Most probable: "), explanation.sentence),
    hasEvents ? renderEventStrip(video) : renderTopFrames(video),
    explanation.note && createElement("p.note.muted", {}, explanation.note),
  ].flat();
}

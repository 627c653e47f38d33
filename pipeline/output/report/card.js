// One video's card: prediction, timeline, sentence, top frames, and details on demand.
const SENTINEL_THRESHOLD = 1e6; // training gives at least this magnitude to a gate that never or always exits
const RANKING_TITLES = { attribution: "attribution", wid: "WiD" };

// `state` is the URL state that opens the dialog: `frame` and `label`, `event`, or `time`.
function renderDialogButton(video, state, ariaLabel, ...children) {
  const onclick = () => navigateTo({ card: video.id, ...state });
  const button = createElement("button.dialog-button", { ariaLabel, onclick }, ...children);
  if ("event" in state) button.dataset.event = state.event;
  return button;
}

function renderScoreCaption(frame, rankingTitle) {
  const [frameScore, ...objectScores] = [frame, ...frame.objects].map(({ score }) =>
    score === null ? "–" : formatSigned(score));
  return createElement("figcaption.muted", {},
    `${rankingTitle} ${frameScore}`,
    objectScores.length && `; boxes ${objectScores.join(", ")}`);
}

// With `rankingTitle`, a caption gives the scores of the frame and of its boxes. `state` is what a click opens.
function renderFigure(video, frame, { heading, rankingTitle, hasLegend = true, state } = {}) {
  const timeText = formatFrameTime(frame);
  state ??= { frame: frame.position, label: frame.label };
  const button = renderDialogButton(video, state, `Show ${timeText} large, and play from there`,
    renderAnnotatedFrame(video, frame),
    createElement("span.timestamp", {}, `${video.video ? "▶ " : ""}${timeText}`));
  return createElement("figure", { style: `--aspect:${getAspectRatio(video)}` },
    heading && createElement("h3", {}, heading),
    button,
    hasLegend && renderLegend(frame),
    rankingTitle && renderScoreCaption(frame, rankingTitle));
}

// A view is the top frames of one ranking for one label. The WiD ranking does not depend on the label.
function getViewFrames(view) {
  return view.frames.map((frame) => ({ ...frame, label: view.ranking === "wid" ? "" : view.label }));
}

// After a wrong prediction, the top frame of the true class is shown second.
function renderTopFrames(video) {
  const { explanation } = video;
  const frames = getViewFrames(explanation);
  if (!explanation.truth) return createElement("div.frames", {}, frames.map((frame) => renderFigure(video, frame)));
  const scoreByClass = new Map(video.scores);
  const formatHeading = ({ label }) => `For “${label}”, ${formatPercent(scoreByClass.get(label))}`;
  return createElement("div.frames.comparison", {},
    renderFigure(video, frames[0], { heading: formatHeading(explanation) }),
    renderFigure(video, getViewFrames(explanation.truth)[0], { heading: `${formatHeading(explanation.truth)}, the true class` }),
    frames[1] && renderFigure(video, frames[1], { heading: `Also for “${explanation.label}”` }));
}

function renderViewSelector(video) {
  const views = [video.explanation, ...video.explanation.alternatives];
  const container = createElement("div.frames.small");
  const selectView = (view) => {
    const figures = getViewFrames(view).map((frame) => renderFigure(video, frame, { rankingTitle: RANKING_TITLES[view.ranking] }));
    container.replaceChildren(...figures);
    buttons.forEach((button, index) => (button.ariaPressed = views[index] === view));
  };
  const buttons = views.map((view) => {
    const text = view.ranking === "wid" ? "The paper's ranking (WiD)" : `Why “${view.label}”`;
    return createElement("button", { onclick: () => selectView(view) }, text);
  });
  selectView(views[0]);
  return [createElement("div.views", {}, buttons), container];
}

const getMotionBursts = (streams) => streams?.motion ?? streams?.layout_motion;

// One cell for each position of the clip, with the attributions of its frame and of its motion burst.
function renderFilmstrip(video) {
  const { seen, streams } = video.explanation;
  const frameByPosition = new Map(seen.map((frame) => [frame.position, frame]));
  const burstByPosition = new Map(getMotionBursts(streams)?.map((burst) => [burst.position, burst]));
  const cells = Array.from({ length: reportData.position_count }, (_, position) => {
    const frame = frameByPosition.get(position);
    const burst = burstByPosition.get(position);
    const timeText = (frame ?? burst) && formatFrameTime(frame ?? burst);
    const selector = frame?.examined ? "div.examined" : frame ? "div.seen" : "div.unseen";
    const thumbnail = frame
      ? renderDialogButton(video, { frame: position }, `Show ${timeText} large`, renderTile(video, position))
      : createElement("div.tile");
    return createElement(selector, {},
      thumbnail,
      timeText,
      frame && createElement("div", {}, `look ${formatSigned(frame.attribution)}`),
      burst && createElement("div", {}, `motion ${formatSigned(burst.attribution)}`));
  });
  return createElement("div.filmstrip", {}, cells);
}

function formatGateReason(gate, stepIndex, isExit) {
  if (stepIndex === reportData.step_descriptions.length - 1) return "the last step";
  if (Math.abs(gate.threshold) >= SENTINEL_THRESHOLD) return "whatever the score";
  return `score ${formatSigned(gate.score)} ${isExit ? "≥" : "<"} ${formatSigned(gate.threshold)}`;
}

function renderGates(video) {
  const items = video.gates.map((gate, stepIndex) => {
    const isExit = stepIndex >= video.exit_step;
    return createElement(isExit ? "li.exit" : "li", {},
      createElement("b", {}, `After ${reportData.step_descriptions[stepIndex]}: `),
      `${gate.label} ${formatPercent(gate.probability)}. ${isExit ? "Stop" : "Go on"} `,
      createElement("span.muted", {}, `(${formatGateReason(gate, stepIndex, isExit)})`));
  });
  return createElement("ol.gates", {}, items);
}

function formatReliance({ reliance, streams }) {
  if (reliance.look === undefined) return "";
  const motionText = getMotionBursts(streams) ? `, and with its motion by ${reliance.motion.toFixed(1)}` : "";
  return ` With an average video's look they would fall by ${reliance.look.toFixed(1)}${motionText}.`;
}

// The content is rendered when the element is first expanded.
function renderDecisionDetails(video) {
  const details = createElement("details.decision-details", {}, createElement("summary", {}, "How it decided"));
  const renderContent = () => details.append(
    createElement("p", {},
      "Inference runs in steps, and exits once a gate's score, the best class's lead, reaches its threshold.",
      video.gmacs && ` This video took ${video.gmacs.toFixed(0)} GMACs: billions of multiplications.`),
    renderGates(video),
    createElement("p", {},
      "Each number below is an attribution: how far the label's log-odds fall when that part alone is left out. ",
      "A negative one shows the label less clearly than the rest do.",
      formatReliance(video.explanation),
      " Outlined frames were examined for objects. ",
      "WiD, the paper's ranking, is how much the other parts attend to one, whatever the label."),
    renderFilmstrip(video),
    ...renderViewSelector(video));
  details.addEventListener("toggle", renderContent, { once: true });
  return details;
}

// `is_correct` is null for a video without ground truth.
function renderCorrectness(video) {
  if (video.is_correct === null) return null;
  if (video.is_correct) return createElement("span.correct", {}, video.is_recording ? "✓ no errors" : "✓ right");
  if (video.is_recording) return createElement("span.incorrect", {}, `✗ ${formatErrorCounts(video.bars)}`);
  return createElement("span.incorrect", {}, `✗ truly ${video.truth.join("; ") || "none of the classes"}`);
}

function renderScores(video) {
  const scoreItems = video.scores.map(([className, score]) =>
    createElement("li", { style: `--score:${100 * score}%` }, createElement("span", {}, className), formatPercent(score)));
  return createElement("ul.scores", {}, scoreItems);
}

// A button that plays a long video from the span that decided its label.
function renderSpanButton(video) {
  const span = getDecidingSpan(video);
  if (!span) return null;
  const barIndex = findSpanBarIndex(video);
  const state = barIndex < 0 ? { time: getPlaybackStart(video, span) } : { event: barIndex };
  const text = `▶ ${video.is_recording ? `“${video.predicted_labels[0]}” decided` : "Decided"} by ${formatInterval(span)}`;
  return createElement("p.span", {}, renderDialogButton(video, state, null, text));
}

// The evidence of a clip classifier: for a whole clip, or for one window of a long video.
function renderClassifierEvidence(video) {
  return [
    video.window && createElement("p.muted", {}, `The clip classifier's evidence for ${formatInterval(video.window)} only:`),
    createElement("p.sentence", {}, video.explanation.sentence),
    createElement("div.columns", {}, renderTopFrames(video), renderScores(video)),
    video.explanation.note && createElement("p.note.muted", {}, video.explanation.note),
    renderDecisionDetails(video),
  ];
}

function renderEvidence(video) {
  if (!video.explanation.events) return renderClassifierEvidence(video);
  return video.has_video_label && !video.is_recording ? renderSpanEvidence(video) : renderDetectorEvidence(video);
}

function renderCard(video) {
  const header = createElement("header", {},
    createElement("h2", {}, video.is_recording ? video.id : video.prediction_text),
    renderCorrectness(video),
    createElement("code.muted", {}, !video.is_recording && video.id),
    createElement("a", { href: buildUrlFragment({ card: video.id }), ariaLabel: "This card's address" }, "link"),
    video.picture && createElement("a", { href: video.picture }, "PNG"));
  return createElement("article.panel", { tabIndex: -1 },
    header,
    video.is_recording && createElement("p.event-counts", {}, `Found ${video.prediction_text}`),
    video.bars && renderTimeline(video),
    renderSpanButton(video),
    video.explanation && renderEvidence(video),
    video.bars?.length && renderEventList(video));
}

// The content of the dialog: a frame or an event, and the player.

// Return text such as "At 0:12.5: found walking; true falling."
function describePlaybackTime(video, time) {
  const containsTime = ({ start, end }) => start <= time && time < end;
  const listLabels = (track) =>
    video.bars.filter((bar) => bar.track === track && containsTime(bar)).map(({ label }) => label).join(", ");
  const isUnknown = findUnknownIntervals(video).some(containsTime);
  const phrases = [isUnknown ? "unknown" : `found ${listLabels("predicted") || "no event"}`];
  if (findUnannotatedIntervals(video).some(containsTime)) phrases.push("not annotated");
  else if (video.scored_intervals) phrases.push(`truly ${listLabels("true") || "no event"}`);
  return `At ${formatTimestamp(time, 1)}: ${phrases.join("; ")}.`;
}

// Return the start of an interval or, if the video's preview starts within it, that of the preview.
function getPlaybackStart({ video: source }, { start, end }) {
  return source?.start > start && source.start < end ? source.start : start;
}

// Play from `time`, in seconds of the source video. A preview file begins at `source.start`.
function renderPlayer(video, time) {
  const source = video.video;
  if (!source) return createElement("p.muted", {}, "The video was unavailable when this report was made.");
  const errorMessage = createElement("p.note", { hidden: true });
  const showError = (text) => Object.assign(errorMessage, { hidden: false, textContent: text });
  const player = createElement("video", { controls: true, muted: true, playsInline: true, src: source.file });
  player.onerror = () => showError("The video cannot be played from here. It may have moved, or be on another machine.");
  player.onloadedmetadata = () => {
    const offset = time - source.start;
    if (offset < 0 || offset > player.duration) return showError(`The preview does not reach ${formatTimestamp(time)}.`);
    player.currentTime = offset;
    player.play().catch(() => {}); // the browser may block autoplay
  };
  const liveCaption = video.bars && createElement("p.live-caption", {}, describePlaybackTime(video, time));
  if (liveCaption) {
    const tolerance = 1e-3; // the browser rounds a seek to the start of an event down
    player.ontimeupdate = () =>
      (liveCaption.textContent = describePlaybackTime(video, player.currentTime + source.start + tolerance));
  }
  const previewText = source.is_preview && "Browsers cannot play this file, so this is a short preview of ";
  const caption = createElement("p.muted", {}, previewText, createElement("code", {}, source.path));
  return createElement("div", {}, player, liveCaption, errorMessage, caption);
}

// Return the frame at position `state.frame`, preferably with the overlays for `state.label`, or null.
function findDialogFrame({ explanation }, state) {
  if (!explanation) return null;
  const views = [explanation, explanation.truth, ...explanation.alternatives].filter(Boolean);
  const frames = [...views.flatMap(getViewFrames), ...explanation.seen];
  const candidates = frames.filter(({ position }) => String(position) === state.frame);
  if (!candidates.length) return null;
  const frame = candidates.find(({ label }) => label === (state.label ?? "")) ?? candidates[0];
  return { objects: [], ...frame };
}

function renderFrameDialog(video, frame) {
  const style = `--aspect:${getAspectRatio(video)}`;
  const figure = createElement("figure", { style }, renderAnnotatedFrame(video, frame), renderLegend(frame));
  return [figure, renderPlayer(video, frame.time)];
}

function renderEventDialog(video, bar, state) {
  const heading = createElement("header", { ariaLive: "polite" },
    createElement("h2", {}, `${bar.label}: `, createElement(isError(bar) ? "span.incorrect" : "span", {}, formatOutcome(bar))),
    createElement("p.muted", {}, `${video.id}, ${formatBarDetails(bar)}`));
  const evidence = getBarEvidence(video, bar);
  if (!evidence) return [heading, renderPlayer(video, getPlaybackStart(video, bar))];
  const eventVideo = selectEventAssets(video, evidence);
  const frame = evidence.frames.find(({ position }) => String(position) === state.frame);
  const time = frame?.time ?? Math.max(bar.start, evidence.video?.start ?? 0); // a preview may start within the event
  return [heading, renderPlayer(eventVideo, time), renderEventEvidence(eventVideo, state.event, evidence)];
}

// Return the bar of `state.event`, or undefined.
function findDialogBar(video, state) {
  return /^\d+$/.test(state.event) ? video.bars?.[Number(state.event)] : undefined;
}

// Return the dialog's children. There are none if `state` names no event, frame or time that the video has.
function renderDialogContent(video, state) {
  const bar = findDialogBar(video, state);
  if (bar) return renderEventDialog(video, bar, state);
  const frame = findDialogFrame(video, state);
  if (frame) return renderFrameDialog(video, frame);
  const time = Number.parseFloat(state.time);
  return Number.isFinite(time) ? [renderPlayer(video, Math.max(0, time))] : [];
}

// Stepping through the events that the filters select, across all recordings, by key or by button.
const STEPS = [
  { keys: ["p", "ArrowLeft"], text: "← Event", title: "Previous event (p)", direction: -1, errorsOnly: false },
  { keys: ["n", "ArrowRight"], text: "Event →", title: "Next event (n)", direction: 1, errorsOnly: false },
  { keys: ["E"], text: "← Error", title: "Previous miss or false alarm (Shift+E)", direction: -1, errorsOnly: true },
  { keys: ["e"], text: "Error →", title: "Next miss or false alarm (e)", direction: 1, errorsOnly: true },
];
const hasErrorBars = reportData.videos.some(({ bars }) => bars?.some(isError));

// Return whether the filters in `state` select `bar`. They apply only to the bars of recordings.
function isBarSelected(video, bar, { truth: trueLabel, answer: label, result, least, most }) {
  if (!video.is_recording) return true;
  const isOutcomeSelected = result === "false" ? isError(bar) : !(result in ERROR_TITLES) || bar.outcome === result;
  return isOutcomeSelected &&
    (!trueLabel || (bar.track === "true" && bar.label === trueLabel)) &&
    (!label || bar.label === label) &&
    (!(least || most) || (bar.track === "predicted" && isConfidenceSelected(bar.probability, { least, most })));
}

// A true event that was found is no step of its own: its detection is.
function isStepTarget(video, bar, state) {
  return isBarSelected(video, bar, state) && !(bar.track === "true" && bar.outcome === "match");
}

// Return the step targets in page order. `offset` is negative before the position that `state` shows, and 0 at it.
function listStepTargets(state) {
  const videos = filterVideos(state);
  const focusedCardIndex = [...getElement("videos").children].indexOf(document.activeElement.closest("article"));
  const currentId = frameDialog.open ? state.card : renderedVideos[Math.max(0, focusedCardIndex)]?.id;
  const currentVideoIndex = videos.findIndex(({ id }) => id === currentId);
  const currentBarIndex = Number(frameDialog.open ? state.event : document.activeElement.dataset.barIndex);
  const currentTime = frameDialog.open && Number(state.time);
  return videos.flatMap((video, videoIndex) => (video.bars ?? []).flatMap((bar, barIndex) => {
    if (!isStepTarget(video, bar, state)) return [];
    const offsetInVideo = Number.isNaN(currentBarIndex) ? (bar.start < currentTime ? -1 : 1) : barIndex - currentBarIndex;
    return [{ video, bar, barIndex, offset: videoIndex - currentVideoIndex || offsetInVideo }];
  }));
}

function findStepTarget(targets, { direction, errorsOnly }) {
  const isEligible = ({ bar, offset }) => direction * offset > 0 && (!errorsOnly || isError(bar));
  return direction > 0 ? targets.find(isEligible) : targets.findLast(isEligible);
}

function takeStep(step) {
  const target = findStepTarget(listStepTargets(readUrlState()), step);
  if (target) navigateTo({ card: target.video.id, event: target.barIndex });
}

function renderStepButton(step, text = step.text) {
  if (step.errorsOnly && !hasErrorBars) return null;
  return createElement("button", { title: step.title, ariaLabel: step.title, onclick: () => takeStep(step) }, text);
}

// The dialog's buttons are created once and never `disabled`, so that the focused one keeps the focus.
const dialogStepButtons = STEPS.map((step) => renderStepButton(step));
const stepCounter = createElement("span.muted", { id: "step-counter" });

function updateStepButtons(state) {
  const targets = listStepTargets(state);
  STEPS.forEach((step, index) => dialogStepButtons[index]?.setAttribute("aria-disabled", !findStepTarget(targets, step)));
  const currentIndex = targets.findIndex(({ offset }) => !offset);
  stepCounter.textContent = currentIndex < 0 ? "" : `${currentIndex + 1} of ${targets.length.toLocaleString("en")}`;
}

function setUpSteps() {
  const [, nextEventStep, , nextErrorStep] = STEPS;
  const errorKeysText = hasErrorBars ? "; e and Shift+E for misses and false alarms" : "";
  getElement("dialog-navigation").append(...dialogStepButtons.filter(Boolean), stepCounter);
  getElement("event-navigation").append(...[
    renderStepButton(nextEventStep, "▶ Step through events"),
    renderStepButton(nextErrorStep, "▶ Step through errors"),
    createElement("span.muted", {}, `Keys: n and p for the next and previous event${errorKeysText}.`),
  ].filter(Boolean));
  addEventListener("keydown", (event) => {
    const step = STEPS.find(({ keys }) => keys.includes(event.key));
    // The arrow keys also scroll the page and seek in a focused player.
    const isReservedArrow = event.key.startsWith("Arrow") && (!frameDialog.open || event.target.matches("video"));
    if (!step || isReservedArrow || !isShortcut(event)) return;
    event.preventDefault();
    takeStep(step);
  });
}

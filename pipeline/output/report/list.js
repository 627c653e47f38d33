// The card list, its filters, and the URL state that drives them and the dialog.
// All view state is in the URL fragment, so reloading, the Back button and shared links need no further code.
// Users keep those links, so the fragment's keys (the `name` attributes of the filters among them) must not change.
const PAGE_SIZE = 20; // only one page of cards is in the DOM at a time
const filterForm = getElement("filters");
const frameDialog = getElement("frame-dialog");
const FILTER_NAMES = [...filterForm.elements].map(({ name }) => name).filter(Boolean);
let renderedListKey = null; // the page number and the filter values of the cards in the DOM
let renderedVideos = []; // those of the cards in the DOM
let dialogState = null; // the URL state that the dialog shows, if it is open
let activeInput = null; // the input that is being typed in

const readUrlState = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const getConfidence = (video) => video.scores[0][1];
const buildEmptyFilters = () => Object.fromEntries([...FILTER_NAMES, "page"].map((name) => [name, ""]));

// Keep the filters and the page, drop the selected card and the dialog, and apply `changes`. "" removes a key.
function buildUrlFragment(changes) {
  const state = { ...readUrlState(), card: "", frame: "", label: "", event: "", time: "", ...changes };
  const entries = Object.entries(state).filter(([, value]) => value !== "" && value !== undefined);
  return `#${new URLSearchParams(entries)}`;
}

// Opening the dialog adds a history entry, and all navigation from within the dialog replaces that entry.
// `isAboveCard` marks an entry whose predecessor shows the same card, so that closing the dialog can go back to it.
function navigateTo(changes, { replacesHistoryEntry = false } = {}) {
  const isAboveCard = dialogState ? history.state?.isAboveCard && changes.card === dialogState.card : isCardInView(changes.card);
  const method = replacesHistoryEntry || dialogState ? "replaceState" : "pushState";
  history[method]({ isAboveCard }, "", buildUrlFragment(changes));
  renderUrlState();
}

function getCard(id) {
  return getElement("videos").children[renderedVideos.findIndex((video) => video.id === id)];
}

function isCardInView(id) {
  const bounds = getCard(id)?.getBoundingClientRect();
  return Boolean(bounds && bounds.bottom > 0 && bounds.top < innerHeight);
}

// Return whether a key press is neither typing nor one of the browser's shortcuts.
function isShortcut({ target, altKey, ctrlKey, metaKey }) {
  return !(altKey || ctrlKey || metaKey || target.matches("input, select"));
}

function focusFilters() {
  getElement("list-start").scrollIntoView();
  filterForm.querySelector("label:not([hidden]) select").focus({ preventScroll: true });
}

function navigateToList(changes) {
  navigateTo(changes);
  getElement("list-start").scrollIntoView();
  getElement("videos").firstElementChild.focus({ preventScroll: true });
}

// The bounds apply to the rounded percentage, which is what the page displays. One that is not a number is ignored.
function isConfidenceSelected(probability, { least: minPercent, most: maxPercent }) {
  const percent = Math.round(100 * probability);
  return !(percent < Number.parseFloat(minPercent) || percent > Number.parseFloat(maxPercent));
}

// An id may lack its file's extension or directories, so the file's name and path match too.
function matchesSearch(video, searchText) {
  const query = searchText.trim().toLowerCase();
  const id = video.id.toLowerCase();
  const path = video.video?.path.toLowerCase() ?? "";
  const searchedPath = query.includes("/") ? path : path.slice(path.lastIndexOf("/") + 1);
  return id.includes(query) || searchedPath.includes(query) || `/${id}`.endsWith(`/${query.replace(/\.\w+$/, "")}`);
}

function isRecordingSelected(video, state) {
  const { truth, answer, result, least, most } = state;
  if (result === "true" && !video.is_correct) return false;
  const hasBarFilter = truth || answer || least || most || (result && result !== "true");
  return !hasBarFilter || video.bars.some((bar) => isBarSelected(video, bar, state));
}

function isClipSelected(video, state) {
  const { truth: trueLabel, answer: predictedLabel, result: correctness, gate: exitStep } = state;
  return (!trueLabel || video.truth.includes(trueLabel)) &&
    (!predictedLabel || video.predicted_labels.includes(predictedLabel)) &&
    (!correctness || String(video.is_correct) === correctness) &&
    (!exitStep || video.exit_step === Number(exitStep)) &&
    isConfidenceSelected(getConfidence(video), state);
}

function filterVideos(state) {
  const sortDirection = Number(state.order) || 0;
  const videos = reportData.videos.filter((video) =>
    (video.is_recording ? isRecordingSelected : isClipSelected)(video, state) && matchesSearch(video, state.search ?? ""));
  return videos.sort((left, right) => sortDirection * (getConfidence(left) - getConfidence(right)));
}

// `pageNumber` starts at 1.
function renderPage(videos, pageNumber, pageCount) {
  const noun = reportData.shows_recordings ? "recording" : "video";
  renderedVideos = videos.slice((pageNumber - 1) * PAGE_SIZE, pageNumber * PAGE_SIZE);
  const cards = renderedVideos.map(renderCard);
  if (!pageCount) cards.push(createElement("p.panel", { tabIndex: -1 }, `No ${noun} matches these filters.`));
  getElement("videos").replaceChildren(...cards);
  const state = readUrlState();
  const selectedBars = videos.flatMap((video) => (video.bars ?? []).filter((bar) => isBarSelected(video, bar, state)));
  const errorsText = hasErrorBars ? `: ${formatErrorCounts(selectedBars)}` : "";
  getElement("count").value = `${videos.length.toLocaleString("en")} of ${formatCount(reportData.videos.length, noun)}${errorsText}`;
  getElement("page").textContent = `Page ${pageNumber} of ${pageCount}`;
  getElement("pagination").hidden = pageCount < 2;
  for (const [id, targetPage] of [["previous", pageNumber - 1], ["next", pageNumber + 1]]) {
    const button = getElement(id);
    button.disabled = targetPage < 1 || targetPage > pageCount;
    button.onclick = () => navigateToList({ page: targetPage });
  }
}

// Bring the filters, the cards and the dialog in line with the URL fragment.
function renderUrlState() {
  const state = readUrlState();
  for (const name of FILTER_NAMES) {
    const value = state[name] ?? "";
    if (filterForm[name].value !== value) filterForm[name].value = value;
  }
  const videos = filterVideos(state);
  const cardIndex = videos.findIndex(({ id }) => id === state.card);
  const hasSelectedCard = cardIndex >= 0;
  const pageCount = Math.ceil(videos.length / PAGE_SIZE);
  const requestedPage = Math.max(1, Math.min(Math.floor(state.page) || 1, pageCount));
  const pageNumber = hasSelectedCard ? Math.floor(cardIndex / PAGE_SIZE) + 1 : requestedPage;
  const listKey = JSON.stringify([pageNumber, ...FILTER_NAMES.map((name) => state[name])]);
  const isListChanged = listKey !== renderedListKey;
  if (isListChanged) {
    renderedListKey = listKey;
    renderPage(videos, pageNumber, pageCount);
  }
  const dialogContent = hasSelectedCard ? renderDialogContent(videos[cardIndex], state) : [];
  const previousDialogState = dialogState;
  dialogState = dialogContent.length ? state : null;
  if (hasSelectedCard && !previousDialogState && (isListChanged || !dialogState)) getCard(state.card).focus();
  getElement("dialog-content").replaceChildren(...dialogContent);
  if (dialogState) {
    if (!frameDialog.open) frameDialog.showModal();
    else if (!frameDialog.contains(document.activeElement)) frameDialog.querySelector("[autofocus]").focus();
    getElement("dialog-navigation").hidden = !videos[cardIndex].bars;
    updateStepButtons(state);
  } else if (previousDialogState) {
    frameDialog.close();
    restoreFocus(previousDialogState);
  }
}

// The browser returns the focus to the element that opened the dialog. It moves on from there only if the dialog last
// showed another event or another card.
function restoreFocus({ card: id, event: barIndex }) {
  const card = getCard(id);
  const isInCard = card?.contains(document.activeElement);
  const barButton = card?.querySelector(`[data-bar-index="${Number(barIndex)}"]`);
  if (isInCard && (!barButton || document.activeElement.dataset.event === barIndex)) return;
  (barButton ?? card)?.focus();
}

// A link with filters is meant to show their result, which lies below the summary.
function scrollToFilteredList() {
  const state = readUrlState();
  if (!getCard(state.card) && [...FILTER_NAMES, "page"].some((name) => state[name])) getElement("list-start").scrollIntoView();
}

for (const select of [filterForm.truth, filterForm.answer]) {
  select.append(...reportData.classes.map((name) => new Option(name, name)));
}
for (const button of document.querySelectorAll("#by-class button")) {
  const filters = { ...buildEmptyFilters(), [button.dataset.filter]: button.value, result: button.dataset.result };
  button.onclick = () => navigateToList(filters);
}
filterForm.oninput = ({ target }) => {
  // Consecutive keystrokes in one input share one history entry.
  navigateTo({ [target.name]: target.value, page: "" }, { replacesHistoryEntry: activeInput === target });
  activeInput = target.tagName === "INPUT" ? target : null;
  if (getElement("list-start").getBoundingClientRect().top < 0) getElement("list-start").scrollIntoView();
};
filterForm.addEventListener("focusout", () => (activeInput = null));
filterForm.onsubmit = (event) => event.preventDefault();
getElement("clear").onclick = () => navigateTo(buildEmptyFilters());
frameDialog.onclose = () => {
  if (!dialogState || frameDialog.open) return; // renderUrlState closed it, or has reopened it
  if (history.state?.isAboveCard) history.back();
  else navigateTo({ card: dialogState.card });
};
frameDialog.addEventListener("click", ({ target }) => target === frameDialog && frameDialog.close()); // the backdrop
addEventListener("popstate", () => {
  const wasDialogOpen = Boolean(dialogState);
  renderUrlState();
  if (!history.state && !wasDialogOpen) scrollToFilteredList(); // a link was pasted into the address bar
});
if (getElement("skip-link")) {
  getElement("skip-link").onclick = (event) => {
    event.preventDefault(); // the fragment holds the view's state
    focusFilters();
  };
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || frameDialog.open || !isShortcut(event)) return;
    event.preventDefault();
    focusFilters();
  });
}
addEventListener("pageshow", renderUrlState); // fires after the browser has restored old values into the form
if (getElement("matrix")) renderConfusionMatrix(getElement("matrix"));
if (getElement("curves")) renderThresholdCurves(getElement("curves"));
if (getElement("event-navigation")) setUpSteps();
renderUrlState();
scrollToFilteredList();

// The confusion matrix of a report of clips.

// Return a map from true label to a map from predicted label to its number of videos.
function countConfusions() {
  const countsByTrueLabel = new Map(reportData.classes.map((name) => [name, new Map()]));
  for (const { truth: [trueLabel], predicted_labels: [predictedLabel] } of reportData.videos) {
    if (!trueLabel || !predictedLabel) continue;
    const counts = countsByTrueLabel.get(trueLabel);
    counts.set(predictedLabel, (counts.get(predictedLabel) ?? 0) + 1);
  }
  return countsByTrueLabel;
}

// Only non-empty cells are created, so the DOM stays small with hundreds of classes.
function renderConfusionMatrix(container) {
  const grid = createElement("div.matrix", { style: `--class-count:${reportData.classes.length}` });
  const gridLineByClass = new Map(reportData.classes.map((name, index) => [name, index + 2])); // line 1: the headers
  for (const [trueLabel, counts] of countConfusions()) {
    const gridLine = gridLineByClass.get(trueLabel);
    const rowTotal = [...counts.values()].reduce((sum, count) => sum + count, 0);
    grid.append(
      createElement("span.row", { style: `grid-area:${gridLine}/1`, title: trueLabel }, trueLabel),
      createElement("span.column", { style: `grid-area:1/${gridLine}`, title: trueLabel }, trueLabel));
    for (const [predictedLabel, count] of counts) {
      const selector = trueLabel === predictedLabel ? "button.diagonal" : "button.off-diagonal";
      const style = `grid-area:${gridLine}/${gridLineByClass.get(predictedLabel)};--fraction:${count / rowTotal}`;
      const title = `${count} of ${trueLabel} predicted as ${predictedLabel}`;
      const onclick = () => navigateToList({ ...buildEmptyFilters(), truth: trueLabel, answer: predictedLabel });
      grid.append(createElement(selector, { style, title, ariaLabel: title, onclick }, String(count)));
    }
  }
  container.append(grid);
  new ResizeObserver(() => {
    const overflows = container.scrollWidth > container.clientWidth || container.scrollHeight > container.clientHeight;
    getElement("matrix-scroll-hint").hidden = !overflows;
  }).observe(container);
}

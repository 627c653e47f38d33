// One plot for each class: held-out recall against false alarms per hour, with the threshold in use.
const PLOT = { left: 34, right: 208, top: 8, bottom: 108, width: 224, height: 140 }; // in SVG units

const formatMetric = (value) => (value === null ? "–" : value.toFixed(1));

function describeOperatingPoint(point) {
  return `threshold ${point.threshold.toFixed(3)}: recall ${formatMetric(point.recall)}%, ` +
    `precision ${formatMetric(point.precision)}%, ${formatMetric(point.false_alarms_per_hour)} false alarms per hour`;
}

// The x axis is log(1 + x), because the rates span decades and include 0. It ends at 10 ** `decadeCount`.
function renderThresholdCurve(row, decadeCount) {
  const toX = (rate) => PLOT.left + ((PLOT.right - PLOT.left) * Math.log1p(rate ?? 0)) / Math.log1p(10 ** decadeCount);
  const toY = (recall) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (recall ?? 0)) / 100;
  const rateTicks = [0, ...Array.from({ length: decadeCount }, (_, index) => 10 ** (index + 1))];
  const xAxis = rateTicks.flatMap((rate) => [
    createSvgElement("path.grid", { d: `M${toX(rate)} ${PLOT.top}V${PLOT.bottom}` }),
    createSvgElement("text", { x: toX(rate), y: PLOT.bottom + 13 }, rate.toLocaleString("en", { notation: "compact" })),
  ]);
  const yAxis = [0, 50, 100].flatMap((recall) => [
    createSvgElement("path.grid", { d: `M${PLOT.left} ${toY(recall)}H${PLOT.right}` }),
    createSvgElement("text", { x: PLOT.left - 12, y: toY(recall) + 3 }, String(recall)),
  ]);
  const points = row.curve.map((point) => `${toX(point.false_alarms_per_hour)},${toY(point.recall)}`);
  const attributes = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `${row.class}, ${describeOperatingPoint(row)}` };
  const plot = createSvgElement("svg", attributes,
    xAxis,
    yAxis,
    createSvgElement("text", { x: (PLOT.left + PLOT.right) / 2, y: PLOT.height - 5 }, "false alarms per hour"),
    createSvgElement("text", { transform: `translate(8 ${toY(50)}) rotate(-90)` }, "recall, %"),
    createSvgElement("polyline", { points: points.join(" ") }),
    createSvgElement("circle", { cx: toX(row.false_alarms_per_hour), cy: toY(row.recall), r: 4 }));
  return createElement("figure", {},
    createElement("b", {}, row.class),
    createElement("span.muted", {}, ` ${formatCount(row.events, "event")}`),
    plot,
    createElement("figcaption.muted", {}, describeOperatingPoint(row)));
}

// All plots share the x axis, so that they can be compared.
function renderThresholdCurves(container) {
  const points = reportData.thresholds.flatMap((row) => [row, ...row.curve]);
  const maxRate = points.reduce((maximum, point) => Math.max(maximum, point.false_alarms_per_hour ?? 0), 10);
  container.append(...reportData.thresholds.map((row) => renderThresholdCurve(row, Math.ceil(Math.log10(maxRate)))));
}

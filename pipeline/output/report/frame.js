// One frame with its overlays: heatmap, boxes and motion arrows. Object names go in a legend, where they cover nothing.
const MAX_ARROW_LENGTH = 0.09; // fraction of the frame's height

// Coordinates are fractions of the frame.
function formatBoxStyle([left, top, right, bottom]) {
  return `left:${100 * left}%;top:${100 * top}%;width:${100 * (right - left)}%;height:${100 * (bottom - top)}%`;
}

function getAspectRatio({ sheet: spriteSheet }) {
  return spriteSheet ? spriteSheet.width / spriteSheet.height : 2;
}

// Show the tile of the video's sprite sheet that holds `position`, or a placeholder if there is none.
function renderTile(video, position, ...overlays) {
  const spriteSheet = video.sheet;
  const tileIndex = spriteSheet?.positions.indexOf(position) ?? -1;
  if (tileIndex < 0) return createElement("div.tile.placeholder", {}, String(position));
  const columnIndex = tileIndex % spriteSheet.columns;
  const rowIndex = Math.floor(tileIndex / spriteSheet.columns);
  const style = `width:${100 * spriteSheet.columns}%;left:${-100 * columnIndex}%;top:${-100 * rowIndex}%`;
  const image = createElement("img", { loading: "lazy", src: spriteSheet.file, alt: `frame ${position}`, style });
  return createElement("div.tile", { style: `--aspect:${getAspectRatio(video)}` }, image, ...overlays);
}

// `cells` holds rows of values in [0, 1], which set the opacity.
function renderHeatmap({ box, cells }) {
  const width = cells[0].length;
  const canvas = createElement("canvas.heatmap", { width, height: cells.length, style: formatBoxStyle(box) });
  const pixels = Uint8ClampedArray.from(cells.flat().flatMap((value) => [255, 40, 20, 150 * value]));
  canvas.getContext("2d").putImageData(new ImageData(pixels, width), 0, 0);
  return canvas;
}

// Each arrow is [x, y, velocityX, velocityY], in fractions of the frame. The fastest gets MAX_ARROW_LENGTH.
function renderArrows(arrows, aspectRatio) {
  const speeds = arrows.map(([, , velocityX, velocityY]) => Math.hypot(velocityX * aspectRatio, velocityY));
  const scale = MAX_ARROW_LENGTH / Math.max(...speeds);
  const pathCommands = arrows.map(([x, y, velocityX, velocityY]) => {
    const deltaX = scale * velocityX * aspectRatio;
    const deltaY = scale * velocityY;
    const tipX = x * aspectRatio + deltaX;
    const tipY = y + deltaY;
    const formatHeadCorner = (sign) =>
      `${tipX - 0.35 * deltaX + 0.22 * sign * deltaY} ${tipY - 0.35 * deltaY - 0.22 * sign * deltaX}`;
    return `M${x * aspectRatio} ${y}L${tipX} ${tipY}M${formatHeadCorner(1)}L${tipX} ${tipY}L${formatHeadCorner(-1)}`;
  });
  const paths = ["path.outline", "path.line"].map((selector) => createSvgElement(selector, { d: pathCommands.join("") }));
  return createSvgElement("svg.arrows", { viewBox: `0 0 ${aspectRatio} 1` }, paths);
}

function renderAnnotatedFrame(video, frame) {
  const heatmap = frame.heat && renderHeatmap(frame.heat);
  const boxes = frame.objects.map(({ box }, index) =>
    box && createElement(`div.box.object-${index}`, { style: formatBoxStyle(box) }));
  const arrows = frame.arrows?.length && renderArrows(frame.arrows, getAspectRatio(video));
  return renderTile(video, frame.position, heatmap, boxes.reverse(), arrows); // the first box is drawn on top
}

function renderLegend(frame) {
  const objectItems = frame.objects.map(({ box, name, slot }, index) => {
    const text = box ? name ?? "something unnamed" : `slot ${slot}`;
    return createElement(`li.object-${index}`, {}, createElement("i.swatch"), text);
  });
  return createElement("ul.legend", {},
    objectItems,
    frame.objects.some((object) => "tracked_from" in object) && createElement("li.muted", {}, "tracked"),
    frame.arrows?.length && createElement("li.muted", {}, "→ movement"),
    frame.heat && createElement("li.muted", {}, createElement("i.swatch.heatmap-swatch"), "supports the label most"));
}

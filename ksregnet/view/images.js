// Paints the panels that scene.py lays out.
const TITLE = 24, BETWEEN = 14, SMALLEST_LABELLED = 56; // pixels
const SCALE_MM = 10;

// The picture, with each of its images as a canvas.
export function decode(picture) {
  for (const cut of picture.cuts) {
    for (const kind of ["deformed", "undersampled"]) {
      const { width, height } = cut[kind], greys = atob(cut[kind].greys), image = new ImageData(width, height);
      const pixels = new Uint32Array(image.data.buffer);
      for (let n = 0; n < pixels.length; n++) pixels[n] = 0xff000000 | (greys.charCodeAt(n) * 0x010101);
      cut[kind] = new OffscreenCanvas(width, height);
      cut[kind].getContext("2d").putImageData(image, 0, 0);
    }
  }
  return picture;
}

export function drawPictures(pen, width, height, setup, picture, brightness) {
  const widths = setup.panels.reduce((sum, panel) => sum + panel.width, 0), gaps = BETWEEN * (setup.panels.length - 1);
  const side = Math.min(height - TITLE, (width - gaps) / widths);
  pen.translate((width - gaps - side * widths) / 2, (height - side + TITLE) / 2);
  for (const panel of setup.panels) {
    label(pen, panel.title, 0, -TITLE / 2, "left", 14);
    for (const tile of panel.tiles) drawTile(pen, side, panel.image, tile, setup, picture, brightness);
    pen.translate(side * panel.width + BETWEEN, 0);
  }
}

function drawTile(pen, side, kind, tile, setup, picture, brightness) {
  const [x, y, width, height] = tile.place.map((share) => share * side), [left, top, across] = tile.window_mm;
  const plane = setup.planes[tile.plane], cut = picture.cuts[tile.plane], perMm = width / across;
  pen.save();
  pen.beginPath();
  pen.rect(x, y, width, height);
  pen.clip();
  pen.transform(perMm, 0, 0, perMm, x - left * perMm, y - top * perMm);
  if (brightness != 1) pen.filter = `brightness(${brightness})`;
  pen.drawImage(cut[kind], 0, 0, ...plane.size_mm);
  pen.filter = "none";
  const closeUp = across !== plane.size_mm[0], { structures, gate, untrusted } = setup.colours;
  if (kind === "deformed") {
    pen.lineWidth = (closeUp ? 2.5 : 1.3) / perMm;
    cut.structures.forEach((lines, n) => outline(pen, lines, picture.trusted ? structures[n % structures.length] : untrusted));
    pen.setLineDash([2 * pen.lineWidth, 3 * pen.lineWidth]); // so that a structure that is the gate shows between the dashes
    outline(pen, cut.gate, gate);
  }
  pen.restore();
  pen.strokeStyle = "#2a3240";
  pen.strokeRect(x, y, width, height);
  if (width > SMALLEST_LABELLED) label(pen, plane.name, x + 5, y + height - 10, "left");
  label(pen, plane.sides[0], x + width - 5, y + height / 2, "right");
  label(pen, plane.sides[1], x + width / 2, y + 10, "center");
  if (closeUp && !tile.plane) {
    pen.fillRect(x + width - 8, y + height - 8, -SCALE_MM * perMm, 2);
    label(pen, `${SCALE_MM} mm`, x + width - 8, y + height - 18, "right");
  }
}

function outline(pen, lines, colour) {
  pen.beginPath();
  for (const line of lines) line.forEach(([x, y], n) => (n ? pen.lineTo(x, y) : pen.moveTo(x, y)));
  Object.assign(pen, { strokeStyle: colour, lineJoin: "round", lineCap: "round" }).stroke();
}

function label(pen, text, x, y, textAlign, size = 11) {
  Object.assign(pen, { font: `${size}px system-ui, sans-serif`, textAlign, textBaseline: "middle", lineWidth: 2 });
  Object.assign(pen, { strokeStyle: "#000a", fillStyle: "#d5dbe6", lineJoin: "round" }).strokeText(text, x, y);
  pen.fillText(text, x, y);
}

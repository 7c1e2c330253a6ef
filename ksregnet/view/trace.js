// The target's displacement against time, over the beam's state.
export const SHOWN_S = 30;
export const DIRECTIONS = [["left", "#c9a0ff"], ["posterior", "#ffc46b"], ["superior", "#7db8ff"]];
const LEFT = 42, AXIS = 20, STRIP = 12; // pixels
const LEAST_RANGE_MM = 5, LONGEST_JOIN_S = 2;
const ON = "#22c07a", HELD = "#6e2622", UNTRUSTED = "#ff4d4d", QUIET = "#98a3b5", GRID = "#2a3240";

// From and to, in seconds, for each stretch in which the beam was on.
export function onStretches(entries) {
  const stretches = [];
  entries.slice(0, -1).forEach(({ beam, from_s: from, until_s: until }, n) => {
    if (!beam) return;
    const to = Math.max(Math.min(until, entries[n + 1].from_s), from);
    if (stretches.at(-1)?.[1] >= from) stretches.at(-1)[1] = to;
    else stretches.push([from, to]);
  });
  return stretches;
}

export function drawTrace(pen, width, height, entries, setup) {
  const first = entries[0].from_s, last = entries.at(-1).from_s, bottom = height - AXIS - STRIP - 6;
  const x = (s) => LEFT + ((s - first) / SHOWN_S) * (width - LEFT - 12);
  Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", textAlign: "center", fillStyle: QUIET });
  for (let s = 5 * Math.ceil(first / 5); s <= first + SHOWN_S; s += 5) pen.fillText(`${s} s`, x(s), height - 7);
  pen.textAlign = "right";
  pen.fillText("beam", LEFT - 7, bottom + 6 + STRIP / 2);
  const band = (colour, from, to, top, depth) => {
    pen.fillStyle = colour;
    pen.fillRect(x(from), top, x(to) - x(from), depth);
  };
  band(HELD, first, last, bottom + 6, STRIP);
  for (const [from, to] of onStretches(entries)) {
    band(ON, from, to, bottom + 6, STRIP);
    band(`${ON}22`, from, to, 0, bottom + 6);
  }
  const frames = entries.map((entry) => entry.frame).filter((frame) => frame?.centre && frame.time_s >= first);
  if (frames.length) drawMotion(pen, x, width, bottom, frames, setup);
}

function drawMotion(pen, x, width, bottom, frames, { planned, seen }) {
  const moved = frames.map((frame) => frame.centre.map((mm, axis) => mm - planned[axis])), all = moved.flat();
  const least = Math.min(...all, -LEAST_RANGE_MM), most = Math.max(...all, LEAST_RANGE_MM);
  const step = 5 * Math.ceil((most - least) / 40), low = step * Math.floor(least / step), high = step * Math.ceil(most / step);
  const y = (mm) => 6 + ((high - mm) / (high - low)) * (bottom - 10);
  for (let mm = low; mm <= high; mm += step) {
    pen.fillStyle = mm ? GRID : "#566175";
    pen.fillRect(LEFT, Math.round(y(mm)), width, 1);
    pen.fillStyle = QUIET;
    pen.fillText(mm, LEFT - 7, y(mm));
  }
  DIRECTIONS.forEach(([, strokeStyle], axis) => {
    if (!seen[axis]) return;
    pen.beginPath();
    frames.forEach(({ time_s: s }, n) => {
      pen[s - frames[n - 1]?.time_s < LONGEST_JOIN_S ? "lineTo" : "moveTo"](x(s), y(moved[n][axis]));
    });
    Object.assign(pen, { strokeStyle, lineWidth: 2, lineJoin: "round" }).stroke();
  });
  pen.fillStyle = UNTRUSTED;
  for (const frame of frames) if (!frame.trusted) pen.fillRect(x(frame.time_s) - 1, 0, 2, 8);
}

// Asks the tracker for news, and shows it. Text from the tracker only ever goes in as text.
import { decode, drawPictures } from "./images.js";
import { DIRECTIONS, SHOWN_S, drawTrace, onStretches } from "./trace.js";

const BETWEEN_QUESTIONS_MS = 40, RETRY_MS = 500, PATIENCE_MS = 2000, PICTURE_PATIENCE_MS = 30000;
const NOTED_LAG_S = 0.5;
const $ = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let setup = null, picture = null, entries = [], state = { stage: "connecting to the tracker" };
// By this page's own clock: each lapses unless the tracker renews it.
let onUntil = 0, freshUntil = 0, heardUntil = performance.now() + PATIENCE_MS;
let newNumbers = false, newPicture = false, repaint = 0, lapse = 0;

async function ask(question, patience = PATIENCE_MS) {
  const answer = await fetch(question, { signal: AbortSignal.timeout(patience) });
  return answer.json();
}

async function followState() {
  while (!state.ended) {
    const asked = performance.now();
    try {
      state = await ask(`state?after=${entries.at(-1)?.number ?? 0}`);
      [onUntil, freshUntil, heardUntil] = [state.on_ms, state.fresh_ms, PATIENCE_MS].map((ms) => asked + ms);
      entries.push(...state.entries);
      entries = entries.filter((entry) => entry.from_s >= entries.at(-1).from_s - SHOWN_S);
      newNumbers ||= state.entries.length > 0;
    } catch {
      onUntil = freshUntil = heardUntil = 0;
      wake();
      await sleep(RETRY_MS);
    }
    wake();
    await sleep(asked + BETWEEN_QUESTIONS_MS - performance.now());
  }
}

async function followPictures() {
  while (!state.ended) {
    await sleep(BETWEEN_QUESTIONS_MS / 2);
    if (document.hidden || state.stage) continue;
    try {
      if (!setup) describe(await ask("setup", PICTURE_PATIENCE_MS));
      if (picture && picture.frame >= entries.findLast((entry) => entry.frame)?.frame.number) continue;
      const answer = await ask(`picture?after=${picture?.frame ?? -1}`, PICTURE_PATIENCE_MS);
      if (answer.cuts) [picture, newPicture] = [decode(answer), true];
      wake();
    } catch {
      await sleep(RETRY_MS);
    }
  }
}

function describe(answer) {
  setup = answer;
  newNumbers = true;
  $("scan").textContent = setup.scan;
  if (setup.replay) chip("replay", true, "Replay of a file");
  chip("plane", setup.in_plane, setup.in_plane ? "In-plane only: motion through the slice is not seen" : "3D decision");
  chip("prior", !setup.prior_gated, setup.prior_gated ? "Prior gated at end-exhale" : "Prior not gated");
  const { structures, gate } = setup.colours;
  const keys = setup.structures.map((name, n) => key(name, structures[n % structures.length]));
  $("structures").replaceChildren(...keys, ...(setup.limit === null ? [] : [key("gate", gate)]));
  $("traced").textContent = setup.target ? `Motion of ${setup.target} from its planned place (mm)` : "No contours";
  const directions = DIRECTIONS.map(([name, colour]) => key(name, colour, document.createElement("output")));
  $("directions").replaceChildren(...(setup.target ? directions : []));
}

function chip(id, warn, text) {
  Object.assign($(id), { hidden: false, textContent: text }).classList.toggle("warn", warn);
}

function key(name, colour, ...more) {
  const span = Object.assign(document.createElement("span"), { className: "key" });
  span.style.setProperty("--colour", colour);
  span.append(name, ...more);
  return span;
}

// The state for the style sheet, the banner's word, and its reason.
function verdict(now) {
  if (state.ended) return ["unknown", "ENDED", `${state.ended}: the beam is held`];
  if (now > heardUntil) return ["unknown", "NO DATA", "no answer from the tracker: take the beam as held"];
  if (state.stage) return ["unknown", "BEAM HELD", state.stage];
  if (now > freshUntil) return ["unknown", "NO DATA", "frames have stopped coming: take the beam as held"];
  if (now < onUntil) return ["on", "BEAM ON", `the target is inside the gate${setup?.in_plane ? ", in plane" : ""}`];
  return ["held", "BEAM HELD", entries.at(-1)?.reason ?? ""];
}

function meter(id, value, share, bad, note) {
  $(id).querySelector("b").textContent = value;
  $(id).querySelector("small").textContent = note;
  $(id).style.setProperty("--share", Math.min(share, 1));
  $(id).classList.toggle("bad", bad);
}

function showNumbers() {
  const last = entries.findLast((entry) => entry.frame);
  if (!last) return;
  const { frame, outside } = last, { limit, allowed_ms: allowed } = setup;
  const percent = (share) => `${Math.round(100 * share)}%`;
  if (outside === null || limit === null) meter("outside", "–", 0, false, limit === null ? "no gate" : "not known");
  else meter("outside", percent(outside), outside / (2 * limit || 1e-9), outside > limit, `predicted; limit ${percent(limit)}`);
  const skipped = state.skipped ? `; ${state.skipped} frames skipped` : "";
  meter("confidence", frame.confidence.toFixed(2), frame.confidence, !frame.trusted, (frame.trusted ? "trusted" : "UNTRUSTED") + skipped);
  meter("age", `${frame.age_ms.toFixed(0)} ms`, frame.age_ms / (2 * allowed), frame.age_ms > allowed,
    `limit ${allowed}; compute ${frame.compute_ms.toFixed(0)} ms`);
  const span = entries.at(-1).from_s - entries[0].from_s;
  const duty = onStretches(entries).reduce((sum, [from, to]) => sum + to - from, 0) / (span || 1);
  meter("duty", percent(duty), duty, false, `over the last ${span.toFixed(0)} s`);
  $("directions").querySelectorAll("output").forEach((output, axis) => {
    const moved = Math.round(10 * (frame.centre[axis] - setup.planned[axis])) / 10;
    output.value = setup.seen[axis] ? moved.toFixed(1) : "unseen";
  });
  drawTrace(...surface($("trace")), entries, setup);
}

function showPicture() {
  const behind = (entries.findLast((entry) => entry.frame)?.frame.time_s ?? 0) - picture.time_s;
  const words = [`frame ${picture.frame}`, `${picture.time_s.toFixed(1)} s`];
  if (!picture.trusted) words.push("UNTRUSTED");
  if (behind > NOTED_LAG_S) words.push(`${behind.toFixed(1)} s behind the decision`);
  $("shown").textContent = words.join(", ");
  if (newPicture) drawPictures(...surface($("pictures")), setup, picture, $("brightness").value);
}

// A cleared canvas that is drawn on in CSS pixels, with its width and height.
function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [pen, width, height];
}

// Runs `show` before the next repaint. A hidden page keeps that waiting, so it cannot come back with an old "on".
function wake() {
  repaint ||= requestAnimationFrame(show);
}

// Between news the page sleeps, and leaves the processor to the tracker, until something that it shows may lapse.
function show() {
  const now = performance.now(), [beam, word, reason] = verdict(now);
  const lapses = [onUntil, freshUntil, heardUntil].filter((until) => until >= now);
  clearTimeout(lapse);
  [repaint, lapse] = [0, lapses.length && setTimeout(wake, Math.min(...lapses) - now)];
  if (document.body.dataset.beam !== beam || $("reason").textContent !== reason) {
    [document.body.dataset.beam, $("beam").textContent, $("reason").textContent] = [beam, word, reason];
  }
  if (setup && newNumbers) showNumbers();
  if (picture && (newPicture || newNumbers)) showPicture();
  newNumbers = newPicture = false;
}

for (const event of ["resize", "input", "visibilitychange"])
  addEventListener(event, () => {
    newNumbers = newPicture = true;
    wake();
  });
show();
followState();
followPictures();

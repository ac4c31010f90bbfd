// Plays a recording. The server draws its frames, a few hundred at a time, from any moment.

import { toast } from "./console.js";
import { applyChanges, showFrame } from "./terminal.js";

const LONGEST_IDLE_SECONDS = 1.5;
const STEP_SECONDS = 5;
const TICK_MS = 33;

const [player, screen, play, seek, clock, speed, skip] = "player screen play seek clock speed skip"
  .split(" ")
  .map((id) => document.getElementById(id));
const chapters = [...document.querySelectorAll("[data-seconds]")];

let position = Number(seek.value);
let length = Number(seek.max);
let frames = [];
let hasMore = false;
let loading = null;
let ticker = null;
let current;

/** Fetch the frames from a moment on. A newer request replaces one that is under way. */
async function load(seconds) {
  loading?.abort();
  const request = (loading = new AbortController());
  player.ariaBusy = "true";
  try {
    const response = await fetch(`${player.dataset.frames}&t=${seconds}`, { signal: request.signal });
    const reply = await response.json();
    let last;
    frames = reply.frames.map(([time, changes]) => (last = { time, ...applyChanges(last, changes) }));
    hasMore = reply.has_more;
    seek.max = length = reply.seconds;
  } catch {
    if (request.signal.aborted) return;
    setPlaying(false);
    toast("The recording could not be loaded. Reload the page to try again.", true);
  }
  loading = null;
  player.ariaBusy = "false";
  show();
}

function show() {
  const frame = frames.findLast(({ time }) => time <= position);
  if (frame) showFrame(screen, frame);
  seek.value = position;
  seek.ariaValueText = clock.value = `${minutes(position)} / ${minutes(length)}`;
  markChapter(chapters.findLast((one) => Math.min(Number(one.dataset.seconds), length) <= position));
}

/** Only the list is scrolled, since moving the page would take the terminal out of sight. */
function markChapter(chapter) {
  if (chapter === current) return;
  current?.removeAttribute("aria-current");
  if (!(current = chapter)) return;
  chapter.ariaCurrent = "true";
  const list = chapter.closest("ol");
  const top = chapter.offsetTop - list.scrollTop;
  if (top < 0 || top + chapter.offsetHeight > list.clientHeight) list.scrollTop = chapter.offsetTop - list.clientHeight / 3;
}

function minutes(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

function advance(seconds) {
  if (loading) return;
  if (!player.isConnected) return clearInterval(ticker); // the login has ended
  const next = frames.find(({ time }) => time > position);
  if (!next && hasMore) return load(position);
  if (next && skip.checked) position = Math.max(position, next.time - LONGEST_IDLE_SECONDS);
  position = Math.min(position + seconds * Number(speed.value), length);
  show();
  if (position >= length && !hasMore) setPlaying(false);
}

function goTo(seconds) {
  position = Math.max(0, Math.min(seconds, length));
  const isLoaded = frames[0]?.time <= position && (!hasMore || position <= frames.at(-1).time);
  if (loading || !isLoaded) load(position);
  show();
}

function setPlaying(isPlaying) {
  clearInterval(ticker);
  ticker = null;
  play.textContent = isPlaying ? "Pause" : "Play";
  if (!isPlaying) return rememberPosition();
  if (position >= length) goTo(0);
  let last = performance.now();
  ticker = setInterval(() => {
    const elapsed = performance.now() - last;
    last += elapsed;
    advance(elapsed / 1000);
  }, TICK_MS);
}

function rememberPosition() {
  const url = new URL(location);
  url.searchParams.set("t", position);
  history.replaceState(null, "", url);
}

play.addEventListener("click", ({ detail }) => detail < 2 && setPlaying(!ticker));
seek.addEventListener("input", () => goTo(Number(seek.value)));
seek.addEventListener("change", rememberPosition);
for (const chapter of chapters) {
  chapter.addEventListener("click", (event) => {
    event.preventDefault();
    goTo(Number(chapter.dataset.seconds));
    setPlaying(position < length); // a call may come after the last output, and playing would start over
  });
}
document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("select")) return;
  const step = { ArrowLeft: -STEP_SECONDS, ArrowRight: STEP_SECONDS }[event.key];
  if (step) goTo(position + step);
  else if (event.key === " " && !event.target.matches("button, [type=checkbox]")) setPlaying(!ticker);
  else return;
  event.preventDefault();
});

load(position);

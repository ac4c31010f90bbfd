// What every page does: it follows the server's events, and sends forms without leaving the page.

import { morph } from "./morph.js";
import { applyChanges, showFrame } from "./terminal.js";
import { showTimes, withOffset } from "./times.js";

const RETRY_MS = 1500;
const SILENCE_MS = 15_000; // the server sends an event at least every 5 seconds
const SETTLE_MS = 600;

const byId = (id) => document.getElementById(id);
const title = document.title;
const sending = new Set();
const movedAt = new WeakMap();
let events, timer, toastTimer, heldRows, isLoggedOut;

function connect() {
  disconnect();
  // A browser allows six streams to one host, so a hidden tab gives up its own.
  if (document.hidden || isLoggedOut) return;
  const frames = new Map();
  events = new EventSource(location.href);
  events.onerror = reportLoss;
  events.onmessage = ({ data }) => {
    clearTimeout(timer);
    timer = setTimeout(reportLoss, SILENCE_MS);
    showConnection("live", "Live");
    update(JSON.parse(data), frames);
  };
}

function disconnect() {
  events?.close();
  clearTimeout(timer);
}

/** An EventSource does not say why it failed, so an ordinary request finds out. */
async function reportLoss() {
  disconnect();
  const request = { method: "HEAD", redirect: "manual", signal: AbortSignal.timeout(3000) };
  const response = await fetch("/console", request).catch(() => null);
  if ([401, 403].includes(response?.status)) return clearPage();
  showConnection("offline", "Disconnected");
  timer = setTimeout(connect, RETRY_MS);
}

/** Whoever has lost their login must not keep the class's terminals and commands before their eyes. */
function clearPage() {
  isLoggedOut = true;
  byId("main").replaceChildren(byId("offline"), byId("logged-out"), byId("toast"));
  byId("toast").replaceChildren();
  byId("waiting-count")?.replaceChildren();
  document.title = "Logged out · aptl-mcp";
  showConnection("logged-out", "Logged out");
}

function showConnection(state, label) {
  if (document.body.dataset.connection === state) return;
  document.body.dataset.connection = state;
  byId("connection").textContent = label;
  for (const id of ["offline", "logged-out"]) byId(id).hidden = id !== state;
}

function update({ parts = {}, screens = {}, busy, waiting }, frames) {
  if ("status" in parts) morph(byId("status"), parts.status);
  if (parts.live) showLivePart(parts.live);
  if (parts.waiting) {
    morph(byId("waiting"), parts.waiting);
    byId("waiting-count")?.replaceChildren(waiting || "");
    document.title = (waiting ? `(${waiting}) ` : "") + title;
  }
  for (const [id, changes] of Object.entries(screens)) {
    frames.set(id, applyChanges(frames.get(id), changes));
  }
  for (const [id, frame] of frames) {
    if (byId(id)) showFrame(byId(id), frame);
    else frames.delete(id);
  }
  for (const screen of busy ? document.querySelectorAll(".terminals .screen") : []) {
    screen.parentElement.querySelector(".dot").classList.toggle("busy", busy.includes(screen.id));
  }
}

function showLivePart(html) {
  if (byId("hold")?.ariaPressed === "true") {
    heldRows = html;
    return;
  }
  // New rows would push the form out of sight, or off the page. The first update after it is left catches up.
  if (document.activeElement.closest("form[data-holds]")) return;
  const before = placesOfForms();
  morph(byId("live"), html);
  const hasLostOne = [...before.keys()].some((form) => !form.isConnected);
  for (const [form, top] of placesOfForms()) {
    if (before.has(form) ? before.get(form) !== top : hasLostOne) movedAt.set(form, performance.now());
  }
}

function holdRows(isHeld) {
  byId("hold")?.setAttribute("aria-pressed", isHeld);
  if (heldRows && !isHeld) showLivePart(heldRows);
  heldRows = null;
}

function placesOfForms() {
  const forms = [...document.querySelectorAll("form[data-moves]")];
  return new Map(forms.map((form) => [form, form.getBoundingClientRect().top]));
}

export function toast(message, isError = false) {
  byId("toast").textContent = message;
  byId("toast").className = isError ? "bad" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 3000 + message.length * (isError ? 120 : 60));
}

async function send(form, button) {
  const action = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form, button));
  // The stream may show the next button before this answer comes, so only the very same request is dropped.
  const request = `${action}?${body}`;
  if (sending.has(request)) return;
  sending.add(request);
  try {
    const response = await fetch(action, { method: "POST", body, headers: { accept: "application/json" } });
    const isJson = response.headers.get("content-type") === "application/json";
    const message = isJson ? (await response.json()).message : "That was refused, so nothing was done. Reload the page.";
    toast(message, !response.ok);
    if (response.ok && "holds" in form.dataset) {
      form.reset();
      form.closest("details")?.querySelector("summary").focus();
      holdRows(false); // held rows would go on showing what the form has just changed
    }
    connect(); // a new stream begins with the present state
  } catch {
    toast("The server did not answer, so that may not have been done.", true);
  }
  sending.delete(request);
}

/** Show what the form's fields select, or download it from another address. Empty ones are left out. */
function applyFilters(form, download) {
  for (const field of form.querySelectorAll("[data-time]")) field.value = withOffset(field.value, field.name === "until");
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  if (!download) document.body.classList.add("leaving");
  location.assign(`${download ?? location.pathname}?${query}`);
}

// The second half of a double click would land on whatever the first has put in the button's place,
// and would take the focus back into a form that holds the page still.
for (const type of ["mousedown", "click"]) {
  document.addEventListener(type, (event) => {
    if (event.detail > 1 && event.target.closest("form button")) event.preventDefault();
  });
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "get") {
    event.preventDefault();
    applyFilters(form, event.submitter?.getAttribute("formaction"));
  } else if (!("leaves" in form.dataset)) {
    event.preventDefault();
    if (event.submitter?.ariaDisabled === "true") return;
    // When one row goes, the next slides under the pointer. A click then was meant for the first.
    if (performance.now() - movedAt.get(form) < SETTLE_MS) {
      toast("The list has just changed, so nothing was done. Read it again.", true);
    } else if (!form.dataset.confirm || confirm(form.dataset.confirm)) {
      send(form, event.submitter);
    }
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, select")) {
    event.preventDefault();
    search.select();
  }
});

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("aptl-theme", root.dataset.theme);
});

// The stream may bring this button after the page has loaded. A double click counts as one.
document.addEventListener("click", ({ target, detail }) => {
  if (target.id === "hold" && detail < 2) holdRows(target.ariaPressed !== "true");
});

document.addEventListener("visibilitychange", connect);
addEventListener("pagehide", disconnect);
addEventListener("pageshow", () => document.body.classList.remove("leaving"));
setInterval(() => showTimes(document, "[data-format=relative]"), 1000);
showTimes(document);
connect();

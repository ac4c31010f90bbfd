// Shows the frames of a terminal that the server has drawn. Their text is only ever inserted as text.

import { colorsOf } from "./colors.js";

const STYLE = /\x1b\[([0-9;:]*)m/;
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const WIDE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{Emoji_Presentation}\uff01-\uff60]/gu;
const CLASSES = { 1: "bold", 3: "italic", 4: "underline", 9: "struck" };
const shown = new WeakMap();

/** Return the frame that follows `before`. `Frame` in frames.py describes both. */
export function applyChanges(before, changes) {
  const row = (number) => changes.rows[number] ?? before.rows[number - before.first];
  return { ...changes, rows: Array.from({ length: changes.count }, (_, index) => row(changes.first + index)) };
}

/** Show a frame: a full-screen program whole and scaled to fit, and any other output with its scrollback. */
export function showFrame(screen, frame) {
  if (shown.get(screen)?.frame === frame) return;
  const [keys, lines] = screen.children;
  const first = frame.is_full_screen ? frame.top : frame.first;
  const rows = frame.rows.slice(first - frame.first);
  if (!shown.has(screen)) lines.replaceChildren();
  const before = shown.get(screen) ?? { first, rows: [] };
  const scrolledOff = Math.max(0, first - before.first);
  for (const element of [...lines.children].slice(0, scrolledOff)) element.remove();
  const [kept, elements] = [before.rows.slice(scrolledOff), [...lines.children]];
  rows.forEach((row, index) => {
    if (index >= kept.length) lines.append(rowElement(row));
    else if (row !== kept[index]) elements[index].replaceWith(rowElement(row));
  });
  for (const element of elements.slice(rows.length)) element.remove();
  shown.set(screen, { frame, first, rows });
  keys.textContent = frame.is_full_screen ? frame.keys.replace(INVISIBLE, "\ufffd") : "";
  screen.classList.toggle("whole", frame.is_full_screen);
  if (frame.is_full_screen) {
    const widths = [...lines.children].map(({ textContent }) => textContent.trimEnd().replace(WIDE, "  ").length);
    screen.style.setProperty("--columns", Math.max(1, ...widths));
    screen.style.setProperty("--rows", Math.max(1, rows.length));
  }
}

function rowElement(row) {
  const element = document.createElement("div");
  const parts = ["", ...row.split(STYLE)];
  for (let index = 0; index < parts.length; index += 2) {
    if (parts[index + 1]) element.append(styled(parts[index], parts[index + 1].replace(INVISIBLE, "\ufffd")));
  }
  return element;
}

function styled(sequence, text) {
  const span = document.createElement("span");
  const codes = sequence.split(";").map((code) => code.split(":").map(Number));
  span.classList.add(...codes.map(([first]) => CLASSES[first]).filter(Boolean));
  // The content security policy forbids style attributes in HTML, and allows this.
  if (codes.some(([first]) => first)) Object.assign(span.style, colorsOf(codes));
  span.textContent = text;
  return span;
}

document.addEventListener("click", ({ target, detail }) => {
  const terminal = target.closest("[data-full-screen]")?.closest(".terminal");
  if (!terminal || detail > 1) return;
  if (document.fullscreenElement) return document.exitFullscreen();
  terminal.requestFullscreen();
  terminal.querySelector(".screen").focus(); // on the button, Space would leave the full screen again
});

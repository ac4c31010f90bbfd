// Shows the rows of a terminal that the server has drawn. Their text is only ever inserted as text.

const STYLE = /\x1b\[([0-9;:]*)m/;
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;
const CLASSES = { 1: "bold", 2: "faint", 3: "italic", 4: "underline", 9: "struck" };
const shown = new WeakMap();

/** Return the rows that `changes` describes. A number in it stands for that row of `before`. */
export function applyChanges(before, changes) {
  return changes.map((row) => (typeof row === "number" ? before[row] : row));
}

/** Show rows in an element. It follows the last row, unless the reader has scrolled up. */
export function showRows(screen, rows) {
  const isFirst = !shown.has(screen);
  const isAtEnd = isFirst || screen.scrollHeight - screen.scrollTop - screen.clientHeight < 24;
  if (isFirst) screen.replaceChildren();
  const before = shown.get(screen) ?? [];
  rows.forEach((row, index) => {
    if (index >= before.length) screen.append(rowElement(row));
    else if (row !== before[index]) screen.children[index].replaceWith(rowElement(row));
  });
  while (screen.children.length > rows.length) screen.lastChild.remove();
  shown.set(screen, rows);
  if (isAtEnd) screen.scrollTop = screen.scrollHeight;
}

function rowElement(row) {
  const element = document.createElement("div");
  const parts = ["", ...row.split(STYLE)];
  for (let index = 0; index < parts.length; index += 2) {
    if (parts[index + 1]) element.append(styled(parts[index], parts[index + 1].replace(INVISIBLE, "\ufffd")));
  }
  return element;
}

function styled(codes, text) {
  const span = document.createElement("span");
  let color, background, isInverse;
  for (const code of codes.split(";")) {
    const [first, ...rest] = code.split(":").map(Number);
    if (first === 38) color = extendedColor(rest);
    else if (first === 48) background = extendedColor(rest);
    else if (first === 7) isInverse = true;
    else if (first >= 100) background = indexedColor(first - 92);
    else if (first >= 90) color = indexedColor(first - 82);
    else if (first >= 40) background = indexedColor(first - 40);
    else if (first >= 30) color = indexedColor(first - 30);
    else if (CLASSES[first]) span.classList.add(CLASSES[first]);
  }
  if (isInverse) [color, background] = [background ?? "var(--screen)", color ?? "var(--screen-text)"];
  // The content security policy forbids style attributes in HTML, and allows this.
  if (color) span.style.color = color;
  if (background) span.style.backgroundColor = background;
  span.textContent = text;
  return span;
}

function extendedColor([mode, ...values]) {
  return mode === 5 ? indexedColor(values[0]) : `rgb(${values.slice(-3).join(" ")})`;
}

/** Return a colour of xterm's palette: 16 named ones, a cube of 6 by 6 by 6, and 24 greys. */
function indexedColor(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + (index - 232) * 10).join(" ")})`;
  const levels = [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6);
  return `rgb(${levels.map((level) => level && 55 + level * 40).join(" ")})`;
}

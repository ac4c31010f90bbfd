// The colours of a terminal. Programs choose them for any background, so text is shifted until it can be read.

const LEAST_CONTRAST = 4.6; // WCAG AA asks for 4.5
const FAINTNESS = 0.35;
const [BLACK, WHITE] = [[0, 0, 0], [255, 255, 255]];
const fromHex = (hex) => hex.match(/../g).map((digits) => parseInt(digits, 16));
const [SCREEN, TEXT] = ["0c0d12", "d9dbe6"].map(fromHex); // as in terminal.css
const NAMED = `2a2c38 f4707a 62d392 ecc363 72a7ff c792f5 5ccfdc d9dbe6
  82869c ff959c 8ceab2 ffdd8a 9cc2ff dcb4ff 8be6f0 ffffff`.split(/\s+/).map(fromHex);

/** Return the CSS colours for the codes of an SGR sequence, each of which is a list of numbers. */
export function colorsOf(codes) {
  let [color, background] = [TEXT, SCREEN];
  for (const [first, ...rest] of codes) {
    if (first === 38) color = extended(rest);
    else if (first === 48) background = extended(rest);
    else if (first >= 100) background = NAMED[first - 92];
    else if (first >= 90) color = NAMED[first - 82];
    else if (first >= 40) background = NAMED[first - 40];
    else if (first >= 30) color = NAMED[first - 30];
  }
  const has = (code) => codes.some(([first]) => first === code);
  if (has(7)) [color, background] = [background, color];
  if (has(2)) color = mixed(color, background, FAINTNESS);
  return { color: css(legible(color, background)), backgroundColor: background === SCREEN ? "" : css(background) };
}

const css = (color) => `rgb(${color.join(" ")})`;
const extended = ([mode, ...values]) => (mode === 5 ? indexed(values[0]) : values.slice(-3));
const mixed = (from, to, share) => from.map((value, index) => Math.round(value + (to[index] - value) * share));

/** Return a colour of xterm's palette: 16 named ones, a cube of 6 by 6 by 6, and 24 greys. */
function indexed(index) {
  if (index < 16) return NAMED[index];
  if (index >= 232) return Array(3).fill(8 + (index - 232) * 10);
  return [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6).map((level) => level && 55 + level * 40);
}

function legible(color, background) {
  const goal = contrast(WHITE, background) > contrast(BLACK, background) ? WHITE : BLACK;
  for (let share = 0; share < 1; share += 0.05) {
    const shifted = mixed(color, goal, share);
    if (contrast(shifted, background) >= LEAST_CONTRAST) return shifted;
  }
  return goal;
}

function contrast(...colors) {
  const [darker, lighter] = colors.map(luminance).sort((one, other) => one - other);
  return (lighter + 0.05) / (darker + 0.05);
}

function luminance(color) {
  const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = color.map((value) => linear(value / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

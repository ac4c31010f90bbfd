// Shows the server's times in the browser's zone, and reads the times that are typed as being in it.

const UNITS = { day: 86_400, hour: 3600, minute: 60, second: 1 };
const DAYS_BACK = { today: 0, yesterday: 1 };
const relativeTime = new Intl.RelativeTimeFormat("en", { style: "short", numeric: "auto" });
const monthName = new Intl.DateTimeFormat("en", { month: "short" });
const zone = new Intl.DateTimeFormat(undefined, { timeZoneName: "short" });
const twoDigits = (number) => String(number).padStart(2, "0");

const CODES = {
  Y: (time) => time.getFullYear(),
  m: (time) => twoDigits(time.getMonth() + 1),
  b: (time) => monthName.format(time),
  d: (time) => twoDigits(time.getDate()),
  H: (time) => twoDigits(time.getHours()),
  M: (time) => twoDigits(time.getMinutes()),
  S: (time) => twoDigits(time.getSeconds()),
  Z: (time) => zone.formatToParts(time).find(({ type }) => type === "timeZoneName").value,
};
const formatted = (time, format) => format.replace(/%(.)/g, (_, code) => CODES[code](time));

export function showTimes(root, selector = "time[data-format]") {
  for (const element of root.querySelectorAll(selector)) {
    const [time, format] = [new Date(element.dateTime), element.dataset.format];
    element.textContent = format === "relative" ? fromNow(time) : formatted(time, format);
    element.title = formatted(time, "%Y-%m-%d %H:%M:%S %Z");
  }
  for (const element of root.querySelectorAll("[data-zone]")) {
    element.textContent = element.dataset.zone === "long" ? zone.resolvedOptions().timeZone : CODES.Z(new Date());
  }
}

function fromNow(time) {
  const seconds = (time - Date.now()) / 1000;
  const unit = Object.keys(UNITS).find((name) => Math.abs(seconds) >= UNITS[name]) ?? "second";
  return relativeTime.format(Math.trunc(seconds / UNITS[unit]), unit);
}

/** Add the zone's offset to a day or a time of day, since the server would take it as UTC. An end includes its day. */
export function withOffset(typed, isEnd) {
  const pattern = /^(?:(\d{4}-\d\d-\d\d)|(today|yesterday))?[t ]*(\d\d?:\d\d(?::\d\d)?)?$/;
  const [text, date, word = "today", clock] = pattern.exec(typed.trim().toLowerCase()) ?? [];
  const day = date ?? formatted(new Date(), "%Y-%m-%d");
  const time = new Date(`${day}T${(clock ?? "0:00").replace(/^\d:/, "0$&")}`);
  if (!text || formatted(time.getTime() ? time : new Date(0), "%Y-%m-%d") !== day) return typed;
  time.setDate(time.getDate() - DAYS_BACK[word] + (isEnd && !clock));
  const minutes = Math.abs(time.getTimezoneOffset());
  const offset = `${time.getTimezoneOffset() > 0 ? "-" : "+"}${twoDigits(Math.floor(minutes / 60))}:${twoDigits(minutes % 60)}`;
  return formatted(time, "%Y-%m-%dT%H:%M:%S") + offset;
}

// Updates a part of the page in place, so that focus, typed text and open details survive.

import { showTimes } from "./times.js";

/** Make an element's children match HTML from the server, whose templates have escaped all text. */
export function morph(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  showTimes(template.content);
  morphChildren(element, template.content);
}

// A form's `id` property would be its field of that name.
const keyOf = (node) => node.getAttribute?.("id") ?? null;

function morphChildren(parent, wanted) {
  for (const one of [parent, wanted]) removeBlanksBesideKeys(one);
  const wantedKeys = new Set([...wanted.childNodes].map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.childNodes].filter(keyOf)) {
    if (wantedKeys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let current = parent.firstChild;
  for (const node of [...wanted.childNodes]) {
    const isAlike = current?.nodeName === node.nodeName && !keyOf(current);
    const match = keyOf(node) ? keyed.get(keyOf(node)) : isAlike && current;
    if (match && match === current) current = current.nextSibling;
    else parent.insertBefore(match || node, current);
    if (match) morphNode(match, node);
  }
  while (current) {
    const next = current.nextSibling;
    current.remove();
    current = next;
  }
}

/** Otherwise a blank that is left over would push the next element aside, and moving one loses its focus. */
function removeBlanksBesideKeys(parent) {
  if (![...parent.childNodes].some(keyOf)) return;
  for (const node of [...parent.childNodes]) {
    if (node.nodeType === Node.TEXT_NODE && !node.data.trim()) node.remove();
  }
}

function morphNode(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  if (node.classList.contains("screen")) return; // terminal.js draws it
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  morphChildren(node, wanted);
}

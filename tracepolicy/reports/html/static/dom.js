// These helpers make elements and format values. Text enters the page only through `el`, as text nodes.

const VERDICTS = { violation: "Violation", unverifiable: "Unverifiable", near_miss: "Near miss" };
const SEVERITIES = ["critical", "high", "medium", "low"];
// Controls other than tab and newline, and the marks that hide or reorder text.
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/g;

function printable(text) {
  return text.replace(UNPRINTABLE, (mark) => {
    const code = mark.charCodeAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

/** `el("a.quiet", {href}, "text", child)`. Attributes are optional. A child that is null, false or "" is left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice("on".length), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child instanceof Node ? child : printable(child));
  }
  return node;
}

const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const stamp = (time) => (time == null ? "no time" : new Date(time).toISOString().slice(0, 19).replace("T", " "));

function duration(milliseconds) {
  if (milliseconds > 0 && milliseconds < 1000) return `${Math.round(milliseconds)} ms`;
  const units = [
    ["d", 86_400_000],
    ["h", 3_600_000],
    ["min", 60_000],
    ["s", 1000],
  ];
  const [unit, size] = units.find(([name, size]) => name === "s" || milliseconds >= 2 * size || milliseconds === size);
  return `${Number((milliseconds / size).toFixed(milliseconds < 10 * size ? 1 : 0))} ${unit}`;
}

const [LONGEST_ID, ENDS_OF_AN_ID] = [100, 36];

/** A very long id keeps both its ends and gains a checksum, since two may differ only in the part that is left out. */
function shortId(id) {
  const characters = [...id];
  if (characters.length <= LONGEST_ID) return id;
  const sum = characters.reduce((hash, each) => Math.imul(hash ^ each.codePointAt(0), 16_777_619) >>> 0, 2_166_136_261);
  const [head, tail] = [characters.slice(0, ENDS_OF_AN_ID), characters.slice(-ENDS_OF_AN_ID)];
  return `${head.join("")}…${tail.join("")} (${sum.toString(16).padStart(8, "0")})`;
}

// Paper cannot be clicked, so each view lays all of itself out while `paper.isInUse`.
const paper = { isInUse: false, redraws: new Map() };

function usePaper(isInUse) {
  if (paper.isInUse === isInUse) return;
  paper.isInUse = isInUse;
  for (const redraw of paper.redraws.values()) redraw();
}

let isPrinting = false;
addEventListener("beforeprint", () => usePaper((isPrinting = true)));
addEventListener("afterprint", () => usePaper((isPrinting = false)));
// Chromium leaves the print medium and enters it again while it counts the sheets, and what came later would be cut off.
matchMedia("print").addEventListener("change", (event) => usePaper(isPrinting || event.matches));

const verdictPill = (verdict) => el(`span.pill.${verdict}`, VERDICTS[verdict]);
const tag = (text) => text && el("span.tag", text);
const identifiers = (...texts) =>
  el(
    "p.ids",
    texts.map((text) => text && el("span", text)),
  );

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    groups.get(key)?.push(item) ?? groups.set(key, [item]);
  }
  return groups;
}

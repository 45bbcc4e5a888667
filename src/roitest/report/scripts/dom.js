// Small helpers for building the page and its sentences.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children); // strings become text, never markup
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { onclick });
}

// Unlike `replaceChildren`, it takes any number of them.
function fill(parent, children) {
  const fragment = new DocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

const terms = (pairs) =>
  pairs.flatMap(([term, text]) => [element("dt", "", term), element("dd", "", text)]);

const NUMBER_FORMAT = new Intl.NumberFormat("en");
const whole = (number) => NUMBER_FORMAT.format(number);
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const listed = (phrases) => new Intl.ListFormat("en-GB").format(phrases);
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

// [3, 4, 5, 9] gives "3–5, 9".
function ranges(numbers) {
  const spans = [];
  for (const number of [...new Set(numbers)].sort((a, b) => a - b)) {
    if (spans.at(-1)?.[1] === number - 1) spans.at(-1)[1] = number;
    else spans.push([number, number]);
  }
  return spans.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}

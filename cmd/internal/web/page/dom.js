// Builds the page from values. Whatever comes from the fleet becomes a text node, and never markup.

// Characters that would hide text, or reorder what is around them.
const unseen = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const longest = 4000;

export function text(value) {
  const whole = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  const shown = whole.length > longest ? whole.slice(0, longest) + "…" : whole;
  return shown.replace(unseen, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));
}

// el("td.dim", ...children) makes an element. Empty children are left out.
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) node.append(child instanceof Node ? child : text(child));
  }
  return node;
}

export const set = Object.assign;

export const href = (view, params) => `#/${view}?${new URLSearchParams(params)}`;
export const link = (label, view, params) => set(el("a", label), { href: href(view, params) });

// show makes parent hold these children. It changes only what differs, so that a live
// table keeps its scroll, its focus and the text that is selected.
export function show(parent, ...children) {
  patch(parent, el("div", children));
}

function patch(have, want) {
  const wanted = [...want.childNodes];
  while (have.childNodes.length > wanted.length) have.lastChild.remove();
  wanted.forEach((node, i) => {
    const old = have.childNodes[i];
    if (!old) have.append(node);
    else if (node instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
}

export function table(titles, rows, whenEmpty) {
  if (rows.length === 0) return el("p.empty", whenEmpty);
  const head = el("thead", el("tr", titles.map((title) => el("th", title))));
  return el("div.scroll", el("table", head, el("tbody", rows.map((row) => el("tr", row.map((cell) => el("td", cell)))))));
}

export const heading = (title, note) => el("h2", title, note && el("small", note));
export const tile = (value, label, bad) => el(bad ? "div.tile.bad" : "div.tile", el("b", value), el("span", label));
export const state = (word) => set(el("span", word), { className: "state " + word });
export const failure = (why) => why && el("span.wrap.error", why);

const figures = new Intl.NumberFormat(undefined, { maximumFractionDigits: 2 });
const small = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });

// number is for what the relay has worked out. A record's own numbers are shown as they were written.
export function number(n) {
  if (typeof n !== "number") return n == null ? "–" : text(n);
  return (Math.abs(n) < 1 ? small : figures).format(n);
}

export const count = (n, one, many = one + "s") => `${number(n)} ${n === 1 ? one : many}`;

export function ago(time) {
  if (!time || time.startsWith("0001")) return "–";
  const seconds = Math.round((Date.now() - new Date(time)) / 1000);
  if (Math.abs(seconds) < 2) return "now";
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"], [1, "s"]].find(([size]) => Math.abs(seconds) >= size);
  const span = Math.floor(Math.abs(seconds) / size) + unit;
  return seconds > 0 ? span + " ago" : "in " + span;
}

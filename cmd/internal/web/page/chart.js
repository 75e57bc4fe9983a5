// Draws one value over time. The points outlive a view, so a chart goes on where it was.
import { el } from "./dom.js";

const maxPoints = 1000;
const maxSeries = 2000;
const all = new Map();

// series returns the times, in seconds, and the values that have been seen under a name.
export function series(...name) {
  const key = JSON.stringify(name);
  if (!all.has(key)) all.set(key, [[], []]);
  if (all.size > maxSeries) all.delete(all.keys().next().value);
  return all.get(key);
}

export function add([times, values], milliseconds, value) {
  const time = milliseconds / 1000;
  const before = times.findLastIndex((t) => t <= time);
  const replaces = times[before] === time ? 1 : 0;
  times.splice(before + 1 - replaces, replaces, time);
  values.splice(before + 1 - replaces, replaces, typeof value === "number" ? value : null);
  if (times.length > maxPoints) [times, values].forEach((column) => column.shift());
}

const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const short = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 4 });
const clock = (seconds, step) =>
  new Date(seconds * 1000).toLocaleString(undefined, step >= 86400 ? { month: "short", day: "numeric" } : { timeStyle: step < 60 ? "medium" : "short", hourCycle: "h23" });

// chart returns an element, and the function that draws a series in it, until signal ends.
export function chart(label, signal) {
  const node = el("div.chart");
  node.setAttribute("role", "img");
  node.setAttribute("aria-label", "A chart of " + label);
  const axis = { stroke: colour("--dim"), font: "11px system-ui, sans-serif", ticks: { show: false }, grid: { stroke: colour("--line"), width: 1 } };
  const plot = new uPlot({
    width: 300, height: 130, padding: [8, 26, 0, 0], legend: { show: false }, cursor: { show: false },
    scales: { x: { range: (_, first, last) => (last == null ? [null, null] : [Math.min(first, last - 20), last]) } },
    axes: [
      { ...axis, size: 24, space: 90, grid: { show: false }, values: (_, ticks, _axis, _space, step) => ticks.map((t) => clock(t, step)) },
      { ...axis, size: 44, space: 24, values: (_, ticks) => ticks.map((n) => short.format(n)) },
    ],
    series: [{}, { stroke: colour("--accent"), width: 2, points: { show: (u) => u.data[0].length < 3, fill: colour("--accent") } }],
  }, [[], []], node);
  const resizing = new ResizeObserver(() => node.clientWidth && plot.setSize({ width: node.clientWidth, height: node.clientHeight }));
  resizing.observe(node);
  signal.addEventListener("abort", () => {
    resizing.disconnect();
    plot.destroy();
  });
  return [node, (points) => plot.setData(points)];
}

// Cards keeps one card for each name, since a chart must not be built again at each change.
export class Cards {
  node = el("div.cards");
  #cards = new Map();

  // make(name, signal) returns a card's element and its update function.
  constructor(signal, make) {
    Object.assign(this, { signal, make });
  }

  // show takes a Map of names to what their cards are updated with.
  show(values) {
    for (const [name, card] of this.#cards) {
      if (values.has(name)) continue;
      card.life.abort();
      card.node.remove();
      this.#cards.delete(name);
    }
    [...values].forEach(([name, value], i) => {
      if (!this.#cards.has(name)) {
        const life = new AbortController();
        const [node, update] = this.make(name, AbortSignal.any([this.signal, life.signal]));
        this.#cards.set(name, { life, node, update });
        this.node.insertBefore(node, this.node.children[i] ?? null);
      }
      this.#cards.get(name).update(value);
    });
  }
}

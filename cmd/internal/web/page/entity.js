// The view of one entity, or of one group with its members.
import { ago, count, el, heading, number, show, table, text } from "./dom.js";
import { add, Cards, chart, series } from "./chart.js";
import { badges, entityLink, listing } from "./entities.js";
import { ask, follow } from "./relay.js";

const maxCharts = 12;

const measured = (entity) => Object.entries(entity.latest ?? {}).filter(([name, value]) => typeof value === "number" && !(name in entity.key) && !name.startsWith("_"));

// keyField finds the field that a part of the key came from: the one of its name, or else the only text that equals it.
function keyField({ latest }, [name, value]) {
  if (text(latest?.[name]) === value) return name;
  const equal = Object.keys(latest ?? {}).filter((field) => latest[field] === value);
  return equal.length === 1 ? equal[0] : undefined;
}

// recall fills the charts with the last hour, if the entity's records can be found by its key.
async function recall(entity, signal) {
  const key = Object.entries(entity.key).map((part) => keyField(entity, part));
  if (key.length === 0 || key.includes(undefined)) return;
  const where = key.map((name) => `$env[${JSON.stringify(name)}] == ${JSON.stringify(entity.latest[name])}`).join(" && ");
  const { from } = (await ask("kinds", {}, signal)).find((k) => k.kind === entity.kind);
  for (const stream of from) {
    for (const record of await ask("records", { stream, where, since: "1h", limit: 500 }, signal)) {
      for (const [name] of measured(entity)) {
        if (name in record) add(series(entity.uri, "latest", name), Date.parse(record._time), record[name]);
      }
    }
  }
}

function valueCard(name, signal) {
  const [title, [plot, draw]] = [el("h3"), chart(name, signal)];
  return [el("section.card", title, plot), ({ label, value, points }) => {
    show(title, label, el("b", number(value)));
    draw(points);
  }];
}

function details(entity) {
  const fields = (title, object) => {
    const rows = Object.entries(object ?? {}).map(([name, value]) => [name, el("span.wrap", text(value))]);
    return rows.length > 0 && el("section", heading(title), table(["Field", "Value"], rows));
  };
  const windows = Object.entries(entity.windows);
  const stats = [...new Set(windows.flatMap(([, window]) => Object.keys(window)))];
  const rows = windows.map(([name, window]) => [name, ...stats.map((stat) => number(window[stat]))]);
  return el("div.cards", fields("Latest", entity.latest), rows.length > 0 && el("section", heading("Windows"), table(["Window", ...stats], rows)), fields("State", entity.state));
}

export function entityView(main, { uri }, signal) {
  const [head, cards, members, rest] = [el("div"), new Cards(signal, valueCard), el("div"), el("div")];
  cards.node.classList.add("spaced");
  main.append(el("h1", uri), head, cards.node, members, rest);
  let entity, known, recalled, changed;

  const draw = () => {
    changed = false;
    if (!entity) {
      show(head, known && el("p.empty", "There is no such entity now. It appears here with its next record."));
      cards.show(new Map());
      return show(rest);
    }
    const isGroup = entity.member_count > 0;
    const about = [entity.kind, isGroup && count(entity.member_count, "member"), "updated " + ago(entity.time)].filter(Boolean).join(" · ");
    show(head, el("p.badges", badges(entity), el("span.dim", about), entity.groups.map((group) => el("span", "in ", entityLink(group)))));
    const charted = (part, values, time) => values.map(([label, value]) => {
      const points = series(uri, part, label);
      add(points, time, value);
      return [`${part} ${label}`, { label, value, points }];
    });
    cards.show(new Map([
      ...charted("aggregates", Object.entries(entity.aggregates), Date.now()),
      ...charted("latest", measured(entity), Date.parse(entity.time)),
    ].slice(0, maxCharts)));
    show(rest, details(entity));
    if (isGroup && !members.firstChild) {
      members.append(heading("Members"), el("div"));
      listing(members.lastChild, { group: uri }, signal);
    }
    // Without the past, the charts simply begin now.
    recalled ??= recall(entity, signal).catch(() => {}).then(() => (changed = true));
  };

  follow("entity", { uri }, signal, (event) => {
    if (event.type === "current") known = true;
    else entity = event.entity;
    changed = true;
  });
  let ticks = 0;
  const timer = setInterval(() => (++ticks % 5 === 0 || changed) && draw(), 200);
  signal.addEventListener("abort", () => clearInterval(timer));
}

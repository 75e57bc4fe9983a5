// The views of many entities: all of them by group, and those of one kind.
import { ago, count, el, failure, heading, link, number, set, show, table, text, tile } from "./dom.js";
import { add, Cards, chart, series } from "./chart.js";
import { ask, poll } from "./relay.js";

const groupsShown = 12;
const rowsShown = 10;
const activeShown = 200;
const pageSize = 100;
const maxColumns = 8;

export const entityLink = (uri) => link(uri, "entity", { uri });
export const badges = (entity) => Object.keys(entity.patterns).filter((name) => entity.patterns[name]).map((name) => el("span.badge", name));

// repeats reports whether a field only says again what the entity's URI or time does.
function repeats(entity, name, value) {
  if (typeof value !== "string") return text(value) === entity.key[name];
  return Object.values(entity.key).includes(value) || Date.parse(value) === Date.parse(entity.time);
}

export function entityTable(entities, whenEmpty) {
  const fields = entities.flatMap((e) => Object.entries(e.latest ?? {}).filter(([name, value]) => !name.startsWith("_") && !repeats(e, name, value)));
  // Words come first, since they say who an entity is.
  fields.sort(([, a], [, b]) => (typeof b === "string") - (typeof a === "string"));
  const columns = [...new Set([...entities.flatMap((e) => Object.keys(e.aggregates)), ...fields.map(([name]) => name)])].slice(0, maxColumns);
  const cell = (e, name) => (Object.hasOwn(e.aggregates, name) ? number(e.aggregates[name]) : Object.hasOwn(e.latest ?? {}, name) && text(e.latest[name]));
  const rows = entities.map((e) => [entityLink(e.uri), badges(e), ...columns.map((name) => cell(e, name)), el("span.dim", ago(e.time))]);
  return table(["Entity", "Patterns", ...columns, "Updated"], rows, whenEmpty);
}

// groupCard charts one of a group's aggregates. A click on another charts that.
function groupCard(uri, signal) {
  const [title, figures, alarms] = [el("h3"), el("div.figures"), el("p.badges")];
  const [plot, draw] = chart(uri, signal);
  const card = el("section.card", title, figures, plot, alarms);
  let picked, last;
  const update = (shown) => {
    const { group, active, partial } = (last = shown);
    const values = Object.entries(group.aggregates);
    if (values.length === 0) values.push(["members", group.member_count]);
    picked ??= values[0][0];
    for (const [name, n] of values) add(series(uri, "aggregates", name), Date.now(), n);
    show(title, entityLink(uri), el("small", count(group.member_count, "member")));
    show(figures, values.map(([name, n]) => set(el("button", el("b", number(n)), el("span", name)), { value: name, ariaPressed: name === picked })));
    const patterns = Map.groupBy(active.flatMap((e) => Object.keys(e.patterns).filter((name) => e.patterns[name])), (name) => name);
    const own = badges(group);
    const members = [...patterns].map(([name, each]) => el("span.badge", `${each.length}${partial ? "+" : ""} ${name}`));
    show(alarms, own, members, own.length + members.length === 0 && !partial && el("span.dim", "No active patterns"));
    card.classList.toggle("alarm", own.length + members.length > 0);
    draw(series(uri, "aggregates", picked));
  };
  figures.onclick = (event) => {
    picked = event.target.closest("button")?.value ?? picked;
    update(last);
  };
  return [card, update];
}

function about(kind) {
  const notes = [kind.rebuilding && "rebuilding", kind.backlog > 1000 && `${number(kind.backlog)} records behind`, kind.dead > 0 && count(kind.dead, "dead letter")];
  return [kind.group ? count(kind.entities, "group") : count(kind.entities, "entity", "entities"), ...notes].filter(Boolean).join(" · ");
}

function kindSection(name, signal) {
  const [head, rows, cards] = [el("div"), el("div"), new Cards(signal, groupCard)];
  return [el("section", head, cards.node, rows), ({ kind, page, active }) => {
    show(head, heading(name, [about(kind), page.next && [" · ", link("see all", "kind", { kind: name })]]), failure(kind.error));
    const within = (group) => ({ group, active: active.entities.filter((e) => e.groups.includes(group.uri)), partial: Boolean(active.next) });
    cards.show(new Map(kind.group ? page.entities.map((group) => [group.uri, within(group)]) : []));
    show(rows, (!kind.group || page.entities.length === 0) && entityTable(page.entities, "None yet. They appear with their first record."));
  }];
}

export function overview(main, _, signal) {
  const [top, sections] = [el("div"), new Cards(signal, kindSection)];
  sections.node.className = "";
  main.append(top, sections.node);
  poll(signal, async () => {
    const [kinds, active] = await Promise.all([ask("kinds", {}, signal), ask("entities", { active: "*", limit: activeShown }, signal)]);
    kinds.sort((a, b) => b.group - a.group);
    const pages = await Promise.all(kinds.map((k) => ask("entities", { kind: k.kind, limit: k.group ? groupsShown : rowsShown }, signal)));
    const sum = (some, value) => some.reduce((total, k) => total + value(k), 0);
    const patterns = Map.groupBy(kinds.flatMap((k) => Object.entries(k.active ?? {})), ([name]) => name);
    const more = active.entities.length > rowsShown && link("see all", "kind", { active: "*" });
    show(top, kinds.length === 0 ? el("p.empty", "There are no entities. Add some under ", el("code", "entities:"), " in the fleet file, and apply it.") : [
      el("div.tiles",
        tile(number(sum(kinds, (k) => (k.group ? 0 : k.entities))), "entities"),
        tile(number(sum(kinds, (k) => (k.group ? k.entities : 0))), "groups"),
        [...patterns].map(([name, counts]) => tile(number(sum(counts, ([, n]) => n)), name, counts.some(([, n]) => n > 0)))),
      active.entities.length > 0 && [heading("Active patterns", more), entityTable(active.entities.slice(0, rowsShown))],
    ]);
    sections.show(new Map(kinds.map((kind, i) => [kind.kind, { kind, page: pages[i], active }])));
  });
}

// listing shows, live, a page of the entities that a query picks.
export function listing(parent, query, signal) {
  poll(signal, async () => {
    const page = await ask("entities", { ...query, limit: pageSize }, signal);
    show(parent, entityTable(page.entities, "None."), page.next && el("p", link("Next page", "kind", { ...query, after: page.next })));
  });
}

export function kindView(main, query, signal) {
  const rows = el("div");
  main.append(el("h1", query.kind ?? query.group ?? (query.text ? `Entities with “${query.text}”` : "Active patterns")), rows);
  listing(rows, query, signal);
}

// The search over entities and records. Its terms are in the address, so Back returns to it.
import { count, el, failure, heading, href, link, set, show, table, text } from "./dom.js";
import { entityTable } from "./entities.js";
import { ask, poll } from "./relay.js";

const entitiesShown = 25;
const recordsShown = 100;
const streamsAtOnce = 10;

function choice(name, label, options, value) {
  return set(el("select", options.map(([value, title]) => set(el("option", title), { value }))), { name, ariaLabel: label, value });
}

function recordRow({ stream, record: { _time, _bot, _seq, ...fields } }) {
  const shown = Object.entries(fields).slice(0, 100).map(([name, value]) => [el("span.field", el("i", name + " "), text(value)), " "]);
  return [set(el("span.dim", new Date(_time).toLocaleString(undefined, { dateStyle: "short", timeStyle: "medium", hourCycle: "h23" })), { title: _time }), el("span.wrap", shown), stream, _bot];
}

async function findRecords(parent, query, names, signal) {
  show(parent, heading("Records"), el("p.empty", "Searching…"));
  const streams = query.stream ? [query.stream] : names.slice(0, streamsAtOnce);
  const [found, errors] = [[], new Set()];
  for (const stream of streams) {
    const records = await ask("records", { ...query, stream, limit: recordsShown }, signal).catch((error) => errors.add(error.message) && []);
    found.push(...records.reverse().map((record) => ({ stream, record })));
  }
  found.sort((a, b) => Date.parse(b.record._time) - Date.parse(a.record._time));
  const notes = [found.length >= recordsShown ? `the newest ${recordsShown}` : count(found.length, "match", "matches")];
  if (!query.stream && names.length > streams.length) notes.push(`in the first ${streams.length} streams; pick one to search another`);
  show(parent, heading("Records", notes.join(", ")), [...errors].map((why) => el("p", failure(why))),
    (found.length > 0 || errors.size === 0) && table(["Time", "Record", "Stream", "From"], found.slice(0, recordsShown).map(recordRow), "No record matches in that time."));
}

export function searchView(main, given, signal) {
  const query = { text: "", where: "", stream: "", since: "1d", ...given };
  const streams = choice("stream", "Stream", [["", "All streams"]], "");
  const form = el("form",
    set(el("input"), { name: "text", type: "search", value: query.text, placeholder: "A name, an id or any text", ariaLabel: "Text to find" }),
    set(el("input"), { name: "where", value: query.where, placeholder: "A condition, such as bpm > 120", ariaLabel: "Condition" }),
    streams,
    choice("since", "Time", [["1h", "Last hour"], ["1d", "Last day"], ["7d", "Last week"], ["", "All time"]], query.since),
    set(el("button", "Search"), { type: "submit" }));
  const [entities, records] = [el("div.entities"), el("div.records")];
  main.append(form, entities, records);
  form.elements.text.focus();
  form.onsubmit = (event) => {
    event.preventDefault();
    const next = href("search", new FormData(form));
    if (location.hash === next) dispatchEvent(new Event("hashchange"));
    else location.hash = next;
  };

  let names;
  poll(signal, async () => {
    if (!names) {
      names = (await ask("streams", {}, signal)).map((s) => s.name);
      streams.append(...names.map((name) => set(el("option", name), { value: name })));
      streams.value = query.stream;
      if (Object.keys(given).length > 0) findRecords(records, query, names, signal);
      else show(records, el("p.dim", "Text is looked for in every entity's address and latest values, and in the records of the streams and the lake."));
    }
    if (query.text) {
      const page = await ask("entities", { text: query.text, limit: entitiesShown }, signal);
      show(entities, heading("Entities", page.next && link("see all", "kind", { text: query.text })), entityTable(page.entities, "No entity matches."));
    }
  });
}

// The view of the machines, and of the data that moves between them and the outside.
import { ago, el, failure, heading, link, number, set, show, state, table, tile } from "./dom.js";
import { ask, follow, poll } from "./relay.js";

const botsShown = 200;

const labels = (bot) => Object.entries(bot.labels ?? {}).map(([name, value]) => `${name}=${value}`).join(" ");
const share = (percent) => percent != null && [set(el("meter"), { max: 100, high: 85, value: percent }), percent + "%"];
const troubled = (bot) => bot.status === "offline" || bot.warnings?.length > 0;

function botRow(bot, beat) {
  const online = bot.status === "online";
  return [
    bot.name, state(bot.status), bot.version, online ? bot.transport : el("span.dim", "seen " + ago(bot.last_seen)),
    online && share(beat?.cpu?.at(-1)), online && share(beat?.memory?.at(-1)), [labels(bot), failure(bot.warnings?.join("\n"))],
  ];
}

export function fleetView(main, _, signal) {
  const [tiles, machines, data] = [el("div.tiles"), el("div"), el("div")];
  const filter = set(el("input.filter"), { type: "search", placeholder: "Filter by name, label or status", ariaLabel: "Filter the bots" });
  main.append(tiles, heading("Bots"), filter, machines, data);
  const [bots, beats] = [new Map(), new Map()];
  let streams = [];

  const draw = () => {
    const all = [...bots.values()];
    const having = (status) => all.filter((bot) => bot.status === status).length;
    show(tiles,
      tile(number(having("online")), "online"), tile(number(having("offline")), "offline", having("offline") > 0),
      tile(number(streams.length), "streams"), tile(number(Math.round(streams.reduce((sum, s) => sum + s.rate, 0))), "records a second"));
    const words = filter.value.toLowerCase().split(/\s+/);
    const picked = all.filter((bot) => words.every((word) => `${bot.name} ${bot.status} ${bot.version} ${labels(bot)}`.toLowerCase().includes(word)));
    const byName = new Intl.Collator(undefined, { numeric: true }).compare;
    picked.sort((a, b) => troubled(b) - troubled(a) || byName(a.name, b.name));
    filter.hidden = all.length === 0;
    show(machines,
      table(["Bot", "Status", "Version", "Link", "CPU", "Memory", "Labels"], picked.slice(0, botsShown).map((bot) => botRow(bot, beats.get(bot.name))),
        all.length > 0 ? "No bot matches." : ["There are no bots. To add one: ", el("code", "edgectl enroll NAME")]),
      picked.length > botsShown && el("p.dim", `The first ${botsShown} of ${number(picked.length)}. Filter to find the rest.`));
  };
  filter.oninput = draw;

  follow("pulse", {}, signal, (pulse) => {
    if (pulse.first) bots.clear();
    for (const name of pulse.gone ?? []) [bots, beats].forEach((known) => known.delete(name));
    for (const bot of pulse.bots ?? []) bots.set(bot.name, bot);
    for (const beat of pulse.beats ?? []) beats.set(beat.bot, { ...beats.get(beat.bot), ...beat });
    draw();
  });
  poll(signal, async () => {
    // An identity that is narrowed to some bots is not told of sinks.
    const sinks = await ask("sinks", {}, signal).catch((error) => (error.status === 403 ? [] : Promise.reject(error)));
    streams = await ask("streams", {}, signal);
    draw();
    show(data,
      heading("Streams"),
      table(["Stream", "Records", "A second", "Last record", "Backlog", "Dead letters", ""], streams.map((s) => [
        link(s.name, "search", { stream: s.name }), number(s.records), number(s.rate), ago(s.last_record), number(s.backlog), number(s.dead), failure(s.warnings?.join("\n")),
      ]), "There are no streams."),
      sinks.length > 0 && [heading("Sinks"), table(["Sink", "State", "From", "To", "Lag", "Sent", "Dead letters", ""], sinks.map((s) => [
        s.name, state(s.state), [s.from, s.on && el("span.dim", " " + s.on)], [el("span.dim", s.kind + " "), s.to], number(s.lag), number(s.sent), number(s.dead), failure(s.error),
      ]))]);
  });
}

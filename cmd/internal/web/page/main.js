// Picks the view that the address names. A view's work ends with its signal.
import { text } from "./dom.js";
import { kindView, overview } from "./entities.js";
import { entityView } from "./entity.js";
import { fleetView } from "./fleet.js";
import { ask } from "./relay.js";
import { searchView } from "./search.js";

// Each has the tab that it belongs to.
const views = new Map([
  ["entities", [overview, "entities"]],
  ["kind", [kindView, "entities"]],
  ["entity", [entityView, "entities"]],
  ["fleet", [fleetView, "fleet"]],
  ["search", [searchView, "search"]],
]);

let current;

async function route() {
  current?.abort();
  const { signal } = (current = new AbortController());
  const [name, ...query] = location.hash.slice(2).split("?");
  if (!views.has(name)) {
    const kinds = await ask("kinds", {}, signal).catch(() => []);
    if (!signal.aborted) location.replace(kinds.length > 0 ? "#/entities" : "#/fleet");
    return;
  }
  const [view, tab] = views.get(name);
  const params = Object.fromEntries(new URLSearchParams(query.join("?")));
  for (const a of document.querySelectorAll("nav a")) a.ariaCurrent = a.hash === "#/" + tab ? "page" : null;
  document.title = text(params.uri ?? tab) + " · edgectl";
  const main = document.createElement("main");
  document.querySelector("main").replaceWith(main);
  scrollTo(0, 0);
  view(main, params, signal);
}

addEventListener("hashchange", route);
route();
ask("whoami").then((who) => (document.querySelector("#who").textContent = who.name === who.role ? who.name : `${who.name} (${who.role})`), () => {});

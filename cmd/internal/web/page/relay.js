// Asks the dashboard's server, and says in the header whether what is shown is live.

const troubles = new Map();

function note(source, why) {
  if (why) troubles.set(source, why);
  else troubles.delete(source);
  const [first] = troubles.values();
  Object.assign(document.querySelector("#trouble"), { hidden: !first, textContent: first ?? "" });
  Object.assign(document.querySelector("#live"), first ? { className: "off", textContent: "stale" } : { className: "on", textContent: "live" });
}

const ended = "The dashboard has stopped. Run `edgectl web` again for a new link.";
const explain = (problem) => [problem.detail, problem.hint].filter(Boolean).join("; ");

// An integer too large for a JavaScript number keeps its digits.
function parse(json) {
  return JSON.parse(json, (_, value, context) => (Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value));
}

export async function ask(route, params, signal) {
  let response;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams(params)}`, { signal });
  } catch (error) {
    throw signal?.aborted ? error : new Error(ended);
  }
  if (response.headers.get("Content-Type") !== "application/json") throw new Error(ended);
  const body = parse(await response.text());
  if (!response.ok) throw Object.assign(new Error(explain(body)), { status: response.status });
  return body;
}

// poll repeats step until signal ends: every second, or less often if the relay takes long. A hidden tab asks nothing.
export async function poll(signal, step) {
  signal.addEventListener("abort", () => note(step, ""));
  for (let first = true; !signal.aborted; first = false) {
    const begun = performance.now();
    if (first || !document.hidden) {
      const why = await step().then(() => "", (error) => error.message);
      if (!signal.aborted) note(step, why);
    }
    await new Promise((wake) => setTimeout(wake, Math.min(15000, Math.max(1000, 4 * (performance.now() - begun)))));
  }
}

// follow calls each for a route's events until signal ends. A hidden tab lets go, since a browser has few connections to share.
export function follow(route, params, signal, each) {
  let source;
  const connect = () => {
    source?.close();
    if (source && document.hidden) return;
    source = new EventSource(`api/${route}?${new URLSearchParams(params)}`);
    let refusal;
    source.onmessage = (message) => {
      note(each, (refusal = ""));
      each(parse(message.data));
    };
    source.addEventListener("trouble", (message) => note(each, (refusal = explain(parse(message.data)))));
    source.onerror = () => note(each, refusal || ended);
  };
  connect();
  document.addEventListener("visibilitychange", connect, { signal });
  signal.addEventListener("abort", () => {
    source.close();
    note(each, "");
  });
}

"use strict";
// Everything from the agent enters the page as text nodes or attributes, never as markup.

const POLL_MS = 2000;
const PATIENCE_MS = 15000;
const LEVELS = 256;
const CHANGES = { scene: "the scene", labels: "the server's answers", cost: "the offload cost" };

const byId = (id) => document.getElementById(id);
const whole = (n) => Math.round(n).toLocaleString("en");
const amount = (n) => (n === null ? "unknown" : n >= 100 ? whole(n) : String(+n.toPrecision(3)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const spaced = (key) => key.replaceAll("_", " ");
const listed = (parts, between = ", ") => parts.filter(Boolean).join(between);
const counted = (n, words) => n && `${whole(n)} ${words}`;

function clock(seconds) {
  const moment = new Date(1000 * seconds);
  const isToday = moment.toDateString() === new Date().toDateString();
  return isToday ? moment.toLocaleTimeString() : moment.toLocaleString();
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function say(id, text, tone) {
  byId(id).textContent = text;
  if (tone) byId(id).className = tone;
}

function showTiles(status) {
  const { link } = status;
  say("identity", `${status.model} · ${status.policy}`);
  say("samples", whole(status.samples));
  say("samples-note", listed([
    counted(status.local, "answered locally"),
    counted(status.repeats, "repeated"),
    counted(status.errors, "unreadable"),
    counted(status.dropped_frames, "frames dropped"),
    ...Object.entries(status.dropped_results).map(([name, n]) => counted(n, `lost by ${name}`)),
  ]));
  say("share", percent(status.offload_share));
  say("share-note", listed([
    counted(status.offloads, "answered by the server"),
    status.learning && counted(status.learning.answers, "answers learned"),
    ...Object.entries(status.unmatched_labels).slice(0, 3)
      .map(([name, n]) => counted(n, `as “${name}”, which the model lacks`)),
    ...Object.entries(status.fallback_reasons).map(([why, n]) => counted(n, `fell back (${why})`)),
  ]));
  say("link", link ? link.state : "not used", link ? link.state : "local");
  say("link-note", link ? listed([
    link.problem,
    link.round_trip_s && `${whole(1000 * link.round_trip_s)} ms round trip`,
    link.retry_in_s && `next try in ${Math.ceil(link.retry_in_s)} s`,
  ]) : "");
  const caps = status.budget.flatMap((cap) => {
    const inBytes = cap.unit === "bytes";
    const size = inBytes ? (n) => `${amount(n / 1e6)} MB` : whole;
    const limit = `${size(cap.cap)}${inBytes ? "" : " offloads"} per ${cap.period}`;
    return [
      element("b", cap.left ? "" : "down", size(cap.left)),
      element("p", "", `of ${limit}; ${size(cap.projected)} projected`),
    ];
  });
  byId("budget").replaceChildren(...(caps.length ? caps : [element("b", "", "no cap")]));
}

/** A bar to the estimate, a paler one to the upper limit, and a notch at the lower. */
function figure(name, { estimate, low = estimate, high = estimate }, scale, tone, format) {
  const part = (className, property, value) => {
    const node = element("i", className);
    node.style[property] = percent(value / (scale || 1));
    return node;
  };
  const track = element("div", "track", part("doubt", "width", high), part("", "width", estimate));
  const value = element("span", "", element("b", "", format(estimate)));
  if (high > low) {
    value.append(element("small", "", ` (${format(low)} to ${format(high)})`));
    track.append(part("least", "left", low));
  }
  return element("div", `figure ${tone}`, element("span", "", name), value, track);
}

function showCost({ cost, prices, policy, channel_cost, cost_source }) {
  const scale = Math.max(cost.so_far.high, cost.always_local.high, cost.always_offload);
  byId("cost").replaceChildren(
    figure(`This agent (${policy})`, cost.so_far, scale, "accent", amount),
    figure("Always local", cost.always_local, scale, "local", amount),
    figure("Always offload", { estimate: cost.always_offload }, scale, "offload", amount),
  );
  const each = Object.entries(prices).map(([name, price]) => `${spaced(name)} ${amount(price)}`);
  say("cost-note", `${amount(channel_cost)} paid for offloads, by ${cost_source}; the rest is ` +
    `estimated disagreement. Prices: ${listed(each)}.`);
}

function showDisagreement({ kinds, among, unchecked, confidence }) {
  const scale = Math.max(...Object.values(kinds).map((found) => found.high));
  byId("disagreement").replaceChildren(...Object.entries(kinds).map(([kind, found]) => {
    const name = `${kind[0].toUpperCase()}${spaced(kind.slice(1))}`;
    return figure(`${name}, ${percent(found.estimate / (among || 1))}`, found, scale, "accent", whole);
  }));
  say("disagreement-note", listed([
    `How many of the ${whole(among)} local answers the server would have changed, with ` +
      `${Math.round(100 * confidence)}% intervals. The server can be wrong too.`,
    counted(unchecked, "had no chance of an audit, so any of those may be wrong."),
  ], " "));
}

function showLevels({ levels, binary, changes }) {
  const { traffic, offloaded, actions, curve } = levels;
  const [left, top, floor, base] = [38, 8, 176, 240];
  const right = Math.max(byId("chart").clientWidth - 4, 2 * left);
  const x = (level) => left + ((right - left) * level) / LEVELS;
  const y = (chance) => floor - (floor - top) * chance;
  const box = (className, from, to, upper, lower) => shape("rect", {
    class: className, x: x(from), width: x(to) - x(from),
    y: upper, height: Math.max(lower - upper, 0),
  });
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  const parts = [];

  for (let from = 0, to = 1; to <= LEVELS; to++) {
    if (actions[to] === actions[from]) continue;
    parts.push(box(`region ${actions[from]}`, from, to, top, floor));
    parts.push(box(actions[from], from, to, floor, floor + 3));
    from = to;
  }
  for (const chance of [0, 0.25, 0.5, 0.75, 1]) {
    if (chance) parts.push(shape("line", { x1: left, x2: right, y1: y(chance), y2: y(chance) }));
    if (curve) parts.push(label(`${100 * chance}%`, left - 6, y(chance) + 4, "end"));
  }
  if (curve) {
    const points = (chances) => chances.map((chance, level) => `${x(level + 0.5)},${y(chance)}`);
    const outline = [...points(curve.high), ...points(curve.low).reverse()];
    parts.push(shape("polygon", { class: "doubt", points: outline.join(" ") }));
    parts.push(shape("polyline", { class: "curve", points: points(curve.mean).join(" ") }));
  }
  // A good model puts most samples in a few levels, which would flatten the rest.
  const tallest = Math.log1p(Math.max(...traffic));
  traffic.forEach((count, level) => {
    if (!count) return;
    const height = ((base - floor - 12) * Math.log1p(count)) / tallest;
    const split = base - (height * offloaded[level]) / count;
    parts.push(box("local", level, level + 0.8, base - height, split));
    parts.push(box("offload", level, level + 0.8, split, base));
  });
  parts.push(label("traffic", left - 5, base - 16, "end"), label("(log)", left - 5, base - 3, "end"));
  for (const level of [0, 64, 128, 192, 255]) {
    parts.push(label(level, x(level + 0.5), base + 14, level < 255 ? "middle" : "end"));
  }
  parts.push(label("the small model's confidence level", x(128), base + 28, "middle"));
  byId("chart").replaceChildren(...parts);

  const keys = [
    binary && ["negative", "accepts as negative"],
    ["offload", "offloads"],
    ["positive", binary ? "accepts as positive" : "accepts"],
    curve && ["accent", "learned chance, with 90% bounds"],
  ];
  byId("legend").replaceChildren(...keys.filter(Boolean).map((key) => element("li", ...key)));
  const meaning = binary ? "that the server says positive" : "that the server agrees";
  say("curve-note", curve
    ? `The chance ${meaning} at each level, and what the agent does there.`
    : "What the agent does at each level. This policy learns no curve.");
  const noticed = changes.map(({ kind, round }) => `${CHANGES[kind]} at decision ${whole(round)}`);
  say("changes", `Changes detected: ${listed(noticed, "; ") || "none"}.`);
}

function showRecent(recent) {
  byId("recent").replaceChildren(...recent.map((result) => {
    const by = result.decided_by ?? "error";
    const overruled = result.label !== result.local_label && `was ${result.local_label}`;
    const name = element("p", "name", result.id);
    name.title = result.id;
    const item = element("li", "", element("div", "",
      element("b", "", result.label ?? "unreadable"),
      element("span", `pill ${by}`, by),
      element("p", "", listed([result.reason, result.error, overruled], " · ")),
      name,
      element("p", "", clock(result.time)),
    ));
    if (result.thumbnail) item.prepend(Object.assign(new Image(), { src: result.thumbnail, alt: "" }));
    return item;
  }));
}

let latest = null;
let timer = null;
let token = stored((storage) => storage.getItem("token"));
const isHeld = () => byId("hold").getAttribute("aria-pressed") === "true";

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // The browser keeps no site data, so the token lasts as long as the page.
  }
}

function show(status) {
  latest = status;
  byId("login").hidden = true;
  Object.assign(document.querySelector("main"), { hidden: false, className: "" });
  say("freshness", `live · ${clock(status.as_of)}`, "pill up");
  showTiles(status);
  showCost(status);
  showDisagreement(status.disagreement);
  showLevels(status);
  if (!isHeld()) showRecent(status.recent);
}

function askForToken() {
  document.querySelector("main").hidden = true;
  byId("login").hidden = false;
  say("freshness", "locked", "pill local");
  say("refusal", token ? "That token was refused." : "");
}

async function fetchStatus() {
  const reply = await fetch(isHeld() ? "status" : "status?thumbnails", {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  return reply.status === 401 ? null : reply.json();
}

async function poll() {
  try {
    const status = await fetchStatus();
    if (!status) return askForToken();
    show(status);
  } catch {
    document.querySelector("main").className = "stale";
    say("freshness", latest ? `no answer since ${clock(latest.as_of)}` : "no answer", "pill down");
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // Tokens are printable ASCII. Anything else could not even be sent, and so be refused.
  token = byId("token").value.trim().replace(/[^ -~]/g, "?");
  stored((storage) => storage.setItem("token", token));
  poll();
});
byId("hold").addEventListener("click", () => byId("hold").setAttribute("aria-pressed", !isHeld()));
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("resize", () => latest && showLevels(latest));
poll();

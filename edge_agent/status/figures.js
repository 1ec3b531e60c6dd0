// The status document's figures: the parts' health, the costs and the curve.

const LEVELS = 256;
const CHANGES = { scene: "the scene", labels: "the server's answers", cost: "the offload cost" };
const MISTAKES = { misses: "Missed", false_alarms: "False alarms", errors: "Wrong answers" };
const LINK_STATES = {
  untried: ["Not asked yet", "plain"],
  up: ["Answered", "good"],
  failing: ["Failed", "bad"],
  down: ["Down, tried", "bad"],
};

function showSamples({ samples, source, errors, dropped_frames, dropped_results }) {
  const age = source.last_sample_s;
  say("samples", whole(samples), source.state === "down" ? "bad" : "");
  say("samples-note", listed([
    age === null ? "None has come since it started." : `The last came ${duration(age)} ago.`,
    errors && `${whole(errors)} could not be read.`,
    dropped_frames && `It was too busy for ${plural(dropped_frames, "frame")}.`,
    ...Object.entries(dropped_results).map(([name, n]) => n && `The ${name} output lost ${whole(n)}.`),
  ]));
}

function showLink({ link, unmatched_labels, fallbacks, fallback_reasons }) {
  const [state, tone] = link ? LINK_STATES[link.state] : ["Not used", "plain"];
  const hasAge = link && link.age_s !== null;
  say("link", hasAge ? `${state} ${duration(link.age_s)} ago` : state, tone);
  const strangers = Object.keys(unmatched_labels).slice(0, 3).map((name) => `“${name}”`);
  const unanswered = fallbacks - (fallback_reasons.budget ?? 0);
  say("link-note", !link ? "The device answers everything." : listed([
    link.state === "up" && `An answer takes ${whole(1000 * link.round_trip_s)}\u00a0ms.`,
    link.retry_in_s ? `It may be tried again in ${duration(Math.ceil(link.retry_in_s))}.`
      : link.state !== "up" && "It is tried when a sample needs it.",
    unanswered && `${plural(unanswered, "question")} went unanswered.`,
    strangers.length && `It gave names that the model lacks: ${listed(strangers, ", ")}.`,
  ]));
}

function showBudget({ budget, kept_local_by_budget: kept }) {
  byId("budget").hidden = !budget.length;
  const wait = Math.max(0, ...budget.map((cap) => cap.resumes_in_s));
  const isSpent = wait || budget.some((cap) => !cap.left);
  say("cap", isSpent ? "Paused by the cap" : "Within the cap", isSpent ? "warn" : "good");
  say("cap-note", listed([
    ...budget.map(({ unit, used, cap, period }) => (unit === "bytes"
      ? `It has used ${amount(used / 1e6)} of ${amount(cap / 1e6)}\u00a0MB per ${period}.`
      : `It has used ${whole(used)} of ${plural(cap, "question")} per ${period}.`)),
    `The cap holds, and has kept ${plural(kept, "sample")} local.`,
    wait && budget.some((cap) => cap.period === "month") && "A month's cap is spread over its days.",
    wait && `Asking resumes in ${duration(wait)}.`,
  ]));
}

function showWaiting({ waiting, history }) {
  const { answered_late: late = 0, late_cost: cost = 0, dropped = 0 } = history ?? {};
  byId("late").hidden = !(waiting || late || dropped);
  say("waiting", plural(waiting, "sample"), waiting ? "warn" : "");
  say("waiting-note", listed([
    waiting && "It will ask when it can.",
    late && `${whole(late)} got a late answer, at a cost of ${amount(cost)}.`,
    dropped && `${whole(dropped)} had to be dropped.`,
  ]));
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

function showCost({ cost, prices, channel_cost, samples, offloads, offload_share, learning }) {
  say("saving", cost.saving);
  say("share", listed([
    `The server answered ${whole(offloads)} of ${plural(samples, "sample")} (${percent(offload_share)}).`,
    learning?.answers && `The device has learned from ${plural(learning.answers, "answer")}.`,
  ]));
  const scale = Math.max(cost.so_far.high, cost.always_local.high, cost.always_offload);
  byId("cost").replaceChildren(
    figure("This agent", cost.so_far, scale, "accent", amount),
    figure("Never asking", cost.always_local, scale, "plain", amount),
    figure("Asking every time", { estimate: cost.always_offload }, scale, "warn", amount),
  );
  const each = Object.entries(prices).map(([name, price]) => (
    `${name === "offload" ? "question" : spaced(name)} ${amount(price)}`
  ));
  say("cost-note", `Each bar adds the price of questions to that of mistakes, on the same samples. ` +
    `This agent paid ${amount(channel_cost)} for questions. Mistakes are estimated, and the pale ` +
    `part is the doubt. The prices are: ${listed(each, ", ")}.`);
}

function showDisagreement({ kinds, among, unchecked, confidence }) {
  const scale = Math.max(...Object.values(kinds).map((found) => found.high));
  byId("disagreement").replaceChildren(...Object.entries(kinds).map(([kind, found]) => (
    figure(`${MISTAKES[kind]}, ${percent(found.estimate / (among || 1))}`, found, scale, "accent", whole)
  )));
  say("disagreement-note", listed([
    `The device gave ${plural(among, "answer")} alone. Spot checks suggest how many the server ` +
      `would have changed, with ${Math.round(100 * confidence)}% ranges. The server can be wrong too.`,
    unchecked && `${whole(unchecked)} had no chance of a check, so any of those may be wrong.`,
  ]));
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function showLevels({ levels, binary, changes, learning }) {
  const { traffic, offloaded, actions, curve } = levels;
  const [left, top, floor, base] = [42, 8, 176, 240];
  const right = Math.max(byId("chart").clientWidth - 4, 2 * left);
  const x = (level) => left + ((right - left) * level) / LEVELS;
  const y = (chance) => floor - (floor - top) * chance;
  const box = (className, from, to, upper, lower) => shape("rect", {
    class: className, x: x(from), width: x(to) - x(from),
    y: upper, height: Math.max(lower - upper, 0),
  });
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  const parts = [];

  // A learner weighs more than the level, so only the bars can say what is done at each.
  for (let from = 0, to = 1; to <= LEVELS && !learning; to++) {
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
    parts.push(box("plain", level, level + 0.8, base - height, split));
    parts.push(box("offload", level, level + 0.8, split, base));
  });
  parts.push(label("count", left - 5, base - 16, "end"), label("(log)", left - 5, base - 3, "end"));
  for (const level of [0, 64, 128, 192, 255]) {
    parts.push(label(level, x(level + 0.5), base + 14, level < 255 ? "middle" : "end"));
  }
  const axis = binary ? "the device's score for positive" : "the device's confidence";
  parts.push(label(axis, x(128), base + 30, "middle"));
  byId("chart").replaceChildren(...parts);

  const keys = [
    (binary || learning) && ["negative", learning ? "answers alone" : "says negative"],
    ["offload", "asks the server"],
    !learning && ["positive", binary ? "says positive" : "answers alone"],
    curve && ["accent", "learned chance, with 90% bounds"],
  ];
  byId("legend").replaceChildren(...keys.filter(Boolean).map((key) => element("li", ...key)));
  const meaning = binary ? "that the server says positive" : "that the server agrees";
  const rest = listed([!learning && "Shading shows what it usually does.", "The bars count what it did."]);
  say("curve-note", curve
    ? `The line is the chance ${meaning}, by how sure the device is. ${rest}`
    : `This policy learns no curve. ${rest}`);
  const noticed = changes.map(({ kind, round }) => `${CHANGES[kind]} at decision ${whole(round)}`);
  say("changes", noticed.length ? `It noticed a change in ${listed(noticed, "; ")}.` : "");
}

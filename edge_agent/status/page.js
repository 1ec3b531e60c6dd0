// Keeps the page up to date, and says at its top whether the agent is working.

const POLL_MS = 2000;
const OVERDUE_MS = 5000;

let latest = null;
let answeredAtMs = Date.now();
let timer = null;

function announce(verdict, tone, note, problems = []) {
  say("verdict", verdict);
  say("freshness", note);
  byId("health").className = tone;
  byId("problems").replaceChildren(...problems.map((text) => element("li", "", text)));
  document.title = `${verdict} · edge-agent`;
}

function showHealth({ problems, source, as_of }) {
  const causes = problems.map(({ message, age_s }) => (
    `${sentence(message)} This has lasted ${duration(age_s)}.`
  ));
  if (causes.length) announce("Something is wrong", "bad", "", causes);
  else if (source.last_sample_s === null) announce("Waiting for a first sample", "plain", "");
  else announce("Working", "good", `as of ${clock(as_of)}`);
}

function showSilence() {
  document.querySelector("main").className = "stale";
  announce("The agent does not answer", "bad", "", [listed([
    `There has been no answer for ${duration((Date.now() - answeredAtMs) / 1000)}.`,
    "It may be stopped, stuck or out of reach.",
    latest && `The figures below are from ${clock(latest.as_of)}.`,
  ])]);
}

function show(status) {
  [latest, answeredAtMs] = [status, Date.now()];
  byId("login").hidden = true;
  Object.assign(document.querySelector("main"), { hidden: false, className: "" });
  say("identity", `edge-agent, with the model ${status.model} and the policy ${status.policy}`);
  for (const part of [showHealth, showSamples, showLink, showBudget, showWaiting, showCost, showLevels]) {
    part(status);
  }
  showDisagreement(status.disagreement);
}

function askForToken() {
  document.querySelector("main").hidden = true;
  byId("study").close();
  byId("login").hidden = false;
  announce("edge-agent is locked", "plain", "");
  say("refusal", token ? "That token was refused. Check it and try again." : "");
}

async function poll() {
  const overdue = setInterval(showSilence, OVERDUE_MS);
  try {
    // The agent keeps the results whose thumbnails it last gave, so those must be the ones shown.
    const hasThumbnails = (view ?? "recent") === "recent" && !isInUse();
    show(await askJson(hasThumbnails ? "status?thumbnails" : "status"));
    clearInterval(overdue);
    // If the history fails, the status says so, and the lists stay as they are.
    await Promise.allSettled([showList(hasThumbnails && latest.recent), showLesson()]);
  } catch (error) {
    clearInterval(overdue);
    if (error.status === 401) return askForToken();
    showSilence();
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
}

async function changeList(newView, length) {
  [view, listLength] = [newView, length];
  try {
    await showList(view === "recent" && (await askJson("status?thumbnails")).recent, true);
  } catch {
    say("recent-note", "That list could not be fetched.");
  }
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  // Tokens are printable ASCII. Anything else could not even be sent, and so be refused.
  token = byId("token").value.trim().replace(/[^ -~]/g, "?");
  stored((storage) => storage.setItem("token", token));
  poll();
});
for (const tab of byId("views").children) {
  tab.addEventListener("click", () => changeList(tab.value, PAGE_SIZE));
}
byId("older").addEventListener("click", () => changeList(view, listLength + PAGE_SIZE));
document.addEventListener("visibilitychange", () => document.hidden || poll());
addEventListener("resize", () => latest && showLevels(latest));
poll();

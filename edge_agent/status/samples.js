// Past answers: the list of them, a closer look at one, and a person's corrections.

const PAGE_SIZE = matchMedia("(max-width: 30rem)").matches ? 6 : 12;
const MAX_LISTED = 96;
const CHOICE_KEYS = [..."1234567890ab"];
const CHOICES_AMONG_MANY = 6;
const MAX_PASSED = 80;
const DECIDERS = {
  local: ["device", "plain", "The device answered"],
  server: ["server", "accent", "The server answered"],
  fallback: ["no server", "bad", "The server could not be asked, so the device answered"],
  repeat: ["repeat", "plain", "It kept the last answer"],
  person: ["person", "accent", "A person answered"],
};
const EMPTY_VIEWS = {
  recent: "No sample has come yet.",
  visits: "No visit is stored. Visits are kept when the agent has --state-dir.",
  newest: "Nothing is stored. Answers that matter are kept when the agent has --state-dir.",
};

let classes = [];
let view = null;
let listLength = PAGE_SIZE;
let cards = new Map();
const isHeld = () => byId("hold").getAttribute("aria-pressed") === "true";
const address = ({ id, entry }) => (entry ? { id, entry } : { id });

async function pictureOf(sample) {
  const file = await (await ask(`picture?${new URLSearchParams(address(sample))}`)).blob();
  return new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(file);
  });
}

async function loadClasses() {
  const names = await askJson("labels");
  if (String(names) === String(classes)) return;
  classes = names;
  byId("classes").replaceChildren(...names.map((name) => new Option("", name)));
}

/** Shows one sample and takes a person's answer. `next` gives what to show after a change. */
class Editor {
  constructor(parent, next) {
    const root = byId("editor").content.firstElementChild.cloneNode(true);
    parent.append(root);
    Object.assign(this, { next, sample: null, undoable: [], isBusy: false });
    this.part = (selector) => root.querySelector(selector);
    this.part("form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.answer(this.part("input").value.trim());
    });
    this.part(".receipt button").addEventListener("click", () => this.undo());
    this.report("");
  }

  show(sample) {
    const image = this.part("img");
    const isSame = sample && sample.id === this.sample?.id && sample.time === this.sample.time;
    this.sample = sample;
    this.part(".sample").hidden = !sample;
    if (!sample) return;
    if (!isSame) {
      image.removeAttribute("src");
      if (sample.thumbnail) image.src = sample.thumbnail;
      // The small picture stays if the agent has let go of the large one.
      pictureOf(sample).then((url) => this.sample?.id === sample.id && (image.src = url), () => {});
    }
    this.part(".question").textContent = !sample.label ? "It could not be read."
      : sample.decided_by === "person" ? `This is “${sample.label}”.` : `Is this “${sample.label}”?`;
    this.part(".details").textContent = describe(sample);
    this.part("form").hidden = !sample.label;
    this.offerChoices();
  }

  /** The others are sorted, so that a class keeps its key while the same ones are in use. */
  offerChoices() {
    const { label, was, local_label } = this.sample;
    const likeliest = classes.length <= CHOICE_KEYS.length ? classes
      : [was, local_label, ...classes.slice(0, CHOICES_AMONG_MANY)];
    const names = [...new Set([label, ...likeliest])].filter(Boolean).slice(0, CHOICE_KEYS.length).sort();
    // A class that is called “3” must not be answered with the key 4.
    const freeKeys = CHOICE_KEYS.filter((key) => !names.includes(key));
    const hadFocus = this.part(".choices").contains(document.activeElement);
    this.part(".choices").replaceChildren(...(label ? names : []).map((name) => {
      const [className, text] = name === label ? ["primary", `Yes: ${name}`] : ["", name];
      const key = CHOICE_KEYS.includes(name) ? name : freeKeys.shift();
      const button = element("button", className, text, element("kbd", "", key));
      button.setAttribute("aria-keyshortcuts", key);
      button.addEventListener("click", () => this.answer(name));
      return button;
    }));
    if (hadFocus) this.part(".primary")?.focus({ preventScroll: true });
  }

  answer(label) {
    const before = this.sample;
    return before?.label && this.send(before, label, async (after) => {
      this.undoable.push({ after, earlier: before.decided_by === "person" ? before.label : null });
      this.part("input").value = "";
      this.part("input").blur();
      this.report(`Saved as “${after.label}”.`);
      await loadClasses();
      this.show(await this.next(after));
    });
  }

  undo() {
    const isCorrected = this.sample?.decided_by === "person";
    const last = this.undoable.at(-1) ?? (isCorrected && { after: this.sample, earlier: null });
    return last && this.send(last.after, last.earlier, (restored) => {
      this.undoable.pop();
      this.show(restored);
      this.report(`Undone. It is “${restored.label}” again.`);
    });
  }

  /** A second tap during a request would answer for a sample that was never seen. */
  async send(sample, label, then) {
    if (this.isBusy) return;
    this.isBusy = true;
    let isSaved = false;
    try {
      const changed = await askJson("corrections", { ...address(sample), label });
      isSaved = true;
      redrawCard(sample, changed);
      await then(changed);
    } catch (error) {
      const why = error.status ? sentence(error.message) : "The agent did not answer.";
      if (!isSaved) this.report(`Not saved. ${why}`, "notice bad");
    }
    this.isBusy = false;
  }

  report(text, tone = "") {
    Object.assign(this.part(".receipt p"), { textContent: text, className: tone });
    this.part(".receipt button").hidden = !this.undoable.length && this.sample?.decided_by !== "person";
  }

  press(key) {
    if (key === "u") this.undo();
    else if (key === "y") this.answer(this.sample?.label);
    else if (CHOICE_KEYS.includes(key)) this.part(`[aria-keyshortcuts="${key}"]`)?.click();
  }
}

function describe(sample) {
  const { id, label, was, local_label, decided_by, time, error, waiting, positive } = sample;
  const earlier = was ?? (decided_by === "server" && local_label);
  return listed([
    listed([
      error ? sentence(error) : `${DECIDERS[decided_by][2]}.`,
      earlier && earlier !== label && `${was ? "It was" : "The device had said"} “${earlier}”.`,
      positive && "It counts as positive.",
      waiting && "It waits for the server's answer.",
    ]),
    `${clock(time)} · ${id}`,
  ], "\n");
}

const study = new Editor(byId("study"), (changed) => changed);
const teacher = new Editor(byId("teach"), nextLesson);
const passed = [];

/** What was skipped or answered here is not offered again, though the agent may still list it. */
async function nextLesson(done) {
  if (done) passed.push(done.entry);
  passed.splice(0, passed.length - MAX_PASSED);
  const useful = await askJson(`history?view=useful&limit=${passed.length + 1}`);
  const next = useful.find((sample) => !passed.includes(sample.entry)) ?? null;
  if (next) byId("teach").hidden = false;
  say("teach-note", next ? "Your answer to this one would teach it most." : "Nothing is left to check.");
  byId("skip").hidden = !next;
  return next;
}

function card(sample, picture = sample.thumbnail) {
  const [who, tone] = DECIDERS[sample.decided_by] ?? ["error", "bad"];
  const image = Object.assign(new Image(), { alt: "" }, picture && { src: picture });
  if (!picture && sample.has_picture) pictureOf(sample).then((url) => (image.src = url), () => {});
  const button = element("button", sample.positive ? "positive" : "", image,
    element("span", "badges",
      sample.positive && element("span", "badge positive", "positive"),
      element("span", `badge ${sample.waiting ? "warn" : tone}`, sample.waiting ? "waiting" : who)),
    element("b", "", sample.label ?? "unreadable"),
    element("small", "", clock(sample.time)),
    element("small", "name", element("bdi", "", sample.id)));
  button.addEventListener("click", () => {
    Object.assign(study, { sample: null, undoable: [] });
    study.show({ ...sample, thumbnail: image.getAttribute("src") });
    study.report("");
    byId("study").showModal();
    loadClasses().then(() => study.offerChoices(), () => {});
  });
  return Object.assign(element("li", "", button), { sample });
}

function redrawCard({ id, entry }, changed) {
  for (const [key, old] of cards) {
    if (old.sample.id !== id || (old.sample.entry ?? entry) !== entry) continue;
    cards.set(key, card(changed, old.querySelector("img").getAttribute("src")));
    old.replaceWith(cards.get(key));
  }
}

/** A list that someone is pointing at or reading must not move under them. */
function isInUse() {
  const isPointedAt = matchMedia("(hover: hover)").matches && byId("recent").matches(":hover");
  const hasFocus = byId("recent").querySelector(":focus-visible");
  return cards.size && (isHeld() || byId("study").open || hasFocus || isPointedAt);
}

async function showList(recent, isAskedFor = false) {
  view ??= (await askJson("history?view=visits&limit=1").catch(() => [])).length ? "visits" : "recent";
  const wanted = view;
  const samples = view === "recent" ? recent : await askJson(`history?view=${view}&limit=${listLength}`);
  if (!isAskedFor && isInUse()) return say("recent-note", "The list is paused while you look.");
  if (!samples || wanted !== view) return;
  cards = new Map(samples.map((sample) => {
    const { id, entry, time, label, decided_by, waiting } = sample;
    const key = JSON.stringify([id, entry, time, label, decided_by, waiting]);
    return [key, cards.get(key) ?? card(sample)];
  }));
  const hasPictures = samples.some((sample) => sample.thumbnail || sample.has_picture);
  byId("recent").className = listed([view === "recent" && "latest", !hasPictures && "rows"]);
  byId("recent").replaceChildren(...cards.values());
  byId("older").hidden = view === "recent" || samples.length < listLength || listLength >= MAX_LISTED;
  say("recent-note", samples.length ? "Choose one to enlarge or correct it." : EMPTY_VIEWS[view]);
  for (const tab of byId("views").children) tab.setAttribute("aria-pressed", tab.value === view);
}

async function showLesson() {
  if (teacher.sample || teacher.isBusy) return;
  const next = await nextLesson();
  if (next) await loadClasses();
  if (!teacher.sample) teacher.show(next);
}

byId("hold").addEventListener("click", () => byId("hold").setAttribute("aria-pressed", !isHeld()));
byId("close").addEventListener("click", () => byId("study").close());
byId("skip").addEventListener("click", () => (
  teacher.isBusy || nextLesson(teacher.sample).then((next) => teacher.show(next), () => {})
));
document.addEventListener("keydown", (event) => {
  const isChord = event.ctrlKey || event.metaKey || event.altKey;
  if (isChord || event.repeat || event.target.matches("input")) return;
  const key = event.key.toLowerCase();
  if (byId("study").open) return study.press(key);
  // A stray key must not answer for a sample that is out of sight.
  const { top, bottom } = byId("teach").getBoundingClientRect();
  if (bottom <= 0 || top >= innerHeight) return;
  if (key === "s") byId("skip").click();
  else teacher.press(key);
});

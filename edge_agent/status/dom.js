"use strict";
// Words, elements and requests, for the other scripts. They are served as one, with this first.
// Everything from the agent enters the page as text nodes or attributes, never as markup.

const PATIENCE_MS = 15000;
const TIME_UNITS = [["days", 86400], ["hours", 3600], ["minutes", 60]];

const byId = (id) => document.getElementById(id);
const whole = (n) => Math.round(n).toLocaleString("en");
const amount = (n) => (n === null ? "unknown" : n >= 100 ? whole(n) : String(+n.toPrecision(3)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const spaced = (key) => key.replaceAll("_", " ");
const listed = (parts, between = " ") => parts.filter(Boolean).join(between);
const plural = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

function duration(seconds) {
  const [unit, length] = TIME_UNITS.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${whole(seconds / length)}\u00a0${unit}`;
}

function clock(seconds) {
  const moment = new Date(1000 * seconds);
  if (moment.toDateString() === new Date().toDateString()) return moment.toLocaleTimeString();
  return moment.toLocaleString([], { dateStyle: "short", timeStyle: "short" });
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

/** Unchanged text is left alone, or a screen reader would say it again. */
function say(id, text, tone) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  if (tone !== undefined) byId(id).className = tone;
}

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // The browser keeps no site data, so the token lasts as long as the page.
  }
}

let token = stored((storage) => storage.getItem("token"));

/** The agent's reply. A refusal is thrown, with its `status` and the agent's own message. */
async function ask(path, body) {
  const reply = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(body && { "Content-Type": "application/json" }),
    },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (reply.ok) return reply;
  throw Object.assign(new Error((await reply.json()).error), { status: reply.status });
}

const askJson = async (path, body) => (await ask(path, body)).json();

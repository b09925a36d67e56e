"use strict";

const CONTEXT = 200; // How many characters are shown on each side of a mark.
const RETRY_MILLISECONDS = 1000;
const RIGHT_TO_LEFT = /^\P{L}*[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;
const WAITS = {
  stopped: "The server has stopped, or can't be reached. Waiting for it to come back…",
  warming: "The server is warming up. Waiting for it…",
  busy: "The server is busy. Waiting for a turn…",
};
const FAILURES = {
  408: "The text took too long to send. Try again.",
  413: "The text is too long for this server. Try a part of it.",
  500: "The model failed on this question. Try another wording, or another text.",
  504: "The answer took too long. Try a shorter text.",
  lost: "The connection broke twice on this question. Try a shorter text.",
  other: "The server could not answer. Try again.",
};

const byId = (id) => document.getElementById(id);
const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
let latest = new AbortController(); // A new question ends whatever the page was waiting for.
let hasTypedSinceAsking = false;

// Strings become text nodes, so nothing that a user or a model wrote is read as HTML.
function element(tag, ...children) {
  const node = document.createElement(tag);
  // A mark with a direction of its own would reorder the words around it.
  if (tag !== "mark") node.dir = "auto";
  node.append(...children);
  return node;
}

// The text between two marks, without the whole words that are far from both.
function shortened(characters, followsMark, precedesMark) {
  if (characters.length <= CONTEXT * (followsMark + precedesMark + 1)) return characters.join("");
  const head = characters.slice(0, CONTEXT).join("").replace(/\s+\S{0,30}$/u, "");
  const tail = characters.slice(-CONTEXT).join("").replace(/^\S{0,30}\s+/u, "");
  return [followsMark && head, "…", precedesMark && tail].filter(Boolean).join(" ");
}

function markedPassage(text, spans) {
  const characters = Array.from(text); // Offsets count code points.
  const paragraph = element("p");
  paragraph.dir = RIGHT_TO_LEFT.test(text) ? "rtl" : "ltr"; // An excerpt may open in another script.
  let position = 0;
  for (const span of [...spans].sort((a, b) => a.start - b.start)) {
    const start = Math.max(span.start, position);
    paragraph.append(shortened(characters.slice(position, start), position > 0, true));
    position = Math.max(span.end, position);
    paragraph.append(element("mark", characters.slice(start, position).join("")));
  }
  paragraph.append(shortened(characters.slice(position), true, false));
  return paragraph;
}

// The server writes for programs: it names the record, and counts passages from 0.
function inPlainWords(message) {
  const text = message
    .replace(/^record \d+: /, "")
    .replace(/\bpassage \d+|(?<=lack of room: ).*/g, (part) => part.replace(/\d+/g, (n) => Number(n) + 1));
  return text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

function card(heading, title, answer, passages) {
  const cited = [...new Set(answer.spans.map((span) => span.passage))];
  const marked = cited.map((index) =>
    markedPassage(passages[index], answer.spans.filter((span) => span.passage === index)));
  const note = answer.answer === null
    ? "The text does not seem to answer this question."
    : `Confidence ${answer.confidence.toFixed(2)}`;
  return element("article", element(heading, title), element("small", note), ...marked);
}

function cards(result, { question, passages }) {
  const asked = element("div", question);
  asked.className = "question";
  const best = card("h2", result.answer ?? "No answer", result, passages);
  best.prepend(asked);
  best.append(...result.warnings.map((warning) => element("p", `Warning: ${inPlainWords(warning)}`)));
  const others = result.answer === null ? [] : result.alternatives;
  return [best, ...others.map((other) => card("h3", `Or: ${other.answer}`, other, passages))];
}

function quoteCard({ text, file, line, page, headings, marks = [] }) {
  const place = [page ? `${file}, page ${page}` : `${file}:${line}`, ...headings].join(" › ");
  const spans = marks.map(([start, end]) => ({ start, end }));
  const body = spans.length ? markedPassage(text, spans) : element("p", text);
  return element("article", element("small", place), body);
}

function quoteCards({ answer, confidence, quotes }) {
  const title = answer ?? (quotes.length ? "These quotes may help" : "Not in these documents");
  const note = answer === null ? "" : `Confidence ${confidence.toFixed(2)}`;
  return [element("article", element("h2", title), element("small", note)), ...quotes.map(quoteCard)];
}

function say(message) {
  if (byId("status").textContent === message) return;
  byId("status").textContent = message;
  if (message) byId("status").scrollIntoView({ block: "nearest" });
}

function fail(message, field) {
  say(message);
  field?.focus();
}

// Gives the status 0 if no reply came, and the body {} if the reply is a gateway's own page.
async function send(path, signal, options) {
  const response = await fetch(path, { ...options, signal }).catch(() => null);
  const body = await response?.json().catch(() => null);
  signal.throwIfAborted();
  return { status: response?.status ?? 0, body: body ?? {} };
}

async function waitUntilReady(signal) {
  for (;;) {
    const { status, body } = await send("health", signal);
    if (status > 0 && status < 500) return;
    say(body.status === "warming up" ? WAITS.warming : WAITS.stopped);
    await pause();
  }
}

// Sends the record again after any wait. But only once if the connection broke, since this very
// record may be what breaks it.
async function post(record, key, signal) {
  // A header holds bytes. `Authorization` is left to any gateway.
  const keyBytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = { "Content-Type": "application/json", "X-Msmrc-Page": "1", "X-API-Key": keyBytes };
  let losses = 0;
  for (;;) {
    say("Reading…");
    const reply = await send("answer", signal, { method: "POST", headers, body: JSON.stringify(record) });
    const isLost = reply.status === 0 || reply.status === 502;
    if (isLost && ++losses > 1) return { status: "lost", body: {} };
    if (!isLost && reply.status !== 429 && reply.status !== 503) return reply;
    if (reply.status === 429) say(WAITS.busy);
    await waitUntilReady(signal);
    await pause();
    signal.throwIfAborted();
  }
}

async function ask(signal) {
  const passages = byId("text").value.split(/\n\s*\n/).filter((text) => text.trim());
  const record = { question: byId("question").value, passages, top_k: 3 };
  const key = byId("key").value.trim();
  byId("result").replaceChildren();
  if (!passages.length && !hasDocuments) return fail("Give some text to read.", byId("text"));
  if (!record.question.trim()) return fail("Type a question.", byId("question"));

  const { status, body } = await post(record, key, signal);
  if (status === 401) {
    byId("key-label").hidden = false;
    return fail(key ? "That API key is wrong." : "This server needs its API key.", byId("key"));
  }
  if (status === 422 && body.error) return fail(inPlainWords(body.error));
  if (status !== 200 || !(body.spans || body.quotes)) return fail(FAILURES[status] ?? FAILURES.other);
  say("");
  byId("result").replaceChildren(...(hasDocuments ? quoteCards(body) : cards(body, record)));
  if (!hasTypedSinceAsking) byId("result").focus({ preventScroll: true });
  byId("result").firstChild.scrollIntoView({ block: "nearest" });
}

function ignoreAbort(error) {
  if (error.name !== "AbortError") throw error;
}

const form = document.querySelector("form");
const hasDocuments = "documents" in form.dataset;
byId("text").required = !hasDocuments;
byId("text").parentElement.hidden = hasDocuments;
form.addEventListener("input", () => { hasTypedSinceAsking = true; });
form.addEventListener("submit", (event) => {
  event.preventDefault();
  hasTypedSinceAsking = false;
  latest.abort();
  latest = new AbortController();
  ask(latest.signal).catch(ignoreAbort);
});
waitUntilReady(latest.signal).then(() => say(""), ignoreAbort);

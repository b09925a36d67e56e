"use strict";

const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing that a user or a model wrote is read as HTML.
function element(tag, ...children) {
  const node = document.createElement(tag);
  node.dir = "auto";
  node.append(...children);
  return node;
}

function markedPassage(text, spans) {
  const characters = Array.from(text); // Offsets count code points.
  const paragraph = element("p");
  let position = 0;
  for (const span of [...spans].sort((a, b) => a.start - b.start)) {
    const start = Math.max(span.start, position);
    paragraph.append(characters.slice(position, start).join(""));
    position = Math.max(span.end, position);
    paragraph.append(element("mark", characters.slice(start, position).join("")));
  }
  paragraph.append(characters.slice(position).join(""));
  return paragraph;
}

function card(heading, title, note, spans, passages) {
  const cited = [...new Set(spans.map((span) => span.passage))];
  const marked = cited.map((index) =>
    markedPassage(passages[index], spans.filter((span) => span.passage === index)));
  return element("article", element(heading, title), element("small", note), ...marked);
}

function cards(result, passages) {
  const confidence = (answer) => `Confidence ${answer.confidence.toFixed(2)}`;
  const best = result.answer === null
    ? card("h2", "No answer", result.reason, [], passages)
    : card("h2", result.answer, confidence(result), result.spans, passages);
  best.append(...result.warnings.map((warning) => element("p", `Warning: ${warning}`)));
  const others = result.alternatives.map((other) =>
    card("h3", `Or: ${other.answer}`, confidence(other), other.spans, passages));
  return [best, ...others];
}

async function ask() {
  const passages = byId("text").value.split(/\n\s*\n/).filter((text) => text.trim());
  const headers = { "Content-Type": "application/json" };
  if (byId("key").value) headers.Authorization = `Bearer ${byId("key").value}`;
  const body = JSON.stringify({ question: byId("question").value, passages, top_k: 3 });
  const response = await fetch("answer", { method: "POST", headers, body });
  if (response.status === 401) {
    byId("key-label").hidden = false;
    throw new Error("this server needs its API key");
  }
  const result = await response.json();
  if (result.error) throw new Error(result.error);
  return cards(result, passages);
}

document.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = document.querySelector("button");
  button.disabled = true;
  byId("result").replaceChildren(element("p", "Reading…"));
  const shown = await ask().catch((error) => [element("p", `Error: ${error.message}`)]);
  byId("result").replaceChildren(...shown);
  button.disabled = false;
});

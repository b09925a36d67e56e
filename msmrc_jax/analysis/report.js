"use strict";
const PAGE_SIZE = 25;
const controls = document.getElementById("controls");
const shown = document.getElementById("shown");
const count = document.getElementById("count");
const more = document.getElementById("more");
const template = document.getElementById("questions");

// What the data and the model say. A card's own labels are in <small> and <i>.
function searchableText(card) {
  const copy = card.cloneNode(true);
  for (const label of copy.querySelectorAll("small, i, br")) label.replaceWith("\n");
  const parts = [...copy.querySelectorAll("[dir]")].map((part) => part.textContent);
  return [card.dataset.id, ...parts].join("\n").toLowerCase();
}

const questions = [...template.content.children].map((card) => ({
  card,
  text: searchableText(card),
  ...card.dataset,
}));
let matching = [];

function showMore() {
  const start = shown.children.length;
  shown.append(...matching.slice(start, start + PAGE_SIZE).map(({ card }) => card));
  count.textContent = `${matching.length} of ${questions.length} questions match.`;
  more.hidden = shown.children.length === matching.length;
}

function update() {
  const { search, kind, outcome, low, high, order } = Object.fromEntries(new FormData(controls));
  // The value of `order` is a field to sort by, then 1 for rising or -1 for falling.
  const [field, direction] = order.split(" ");
  const wantedText = search.trim().toLowerCase();
  const lowestScore = Number(low || 0);
  const highestScore = Number(high || 1);
  matching = questions
    .filter((question) => question.text.includes(wantedText))
    .filter((question) => !kind || question.kind === kind)
    .filter((question) => question.outcome.includes(outcome))
    .filter((question) => question.score >= lowestScore && question.score <= highestScore)
    .sort((a, b) => direction * (a[field] - b[field]) || b.score - a.score);
  shown.replaceChildren();
  showMore();
}

controls.addEventListener("input", update);
controls.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
// After Back, a browser fills the controls in again after this script has run, and fires no input event.
window.addEventListener("pageshow", () => setTimeout(update));
update();

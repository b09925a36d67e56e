"use strict";
const PAGE = 25;
const [controls, shown, count, more, template] =
  ["controls", "shown", "count", "more", "questions"].map((id) => document.getElementById(id));
const questions = [...template.content.children].map((card) => ({
  card,
  text: card.textContent.toLowerCase(),
  ...card.dataset,
}));
let matching = [];

function showMore() {
  const start = shown.children.length;
  shown.append(...matching.slice(start, start + PAGE).map(({ card }) => card));
  count.textContent = `${matching.length} of ${questions.length} questions match.`;
  more.hidden = shown.children.length === matching.length;
}

function update() {
  const { search, kind, outcome, low, high, order } = Object.fromEntries(new FormData(controls));
  const [key, sign] = order.split(" ");
  matching = questions
    .filter((q) => q.text.includes(search.trim().toLowerCase()))
    .filter((q) => (!kind || q.kind === kind) && q.outcome.includes(outcome))
    .filter((q) => +q.score >= +(low || 0) && +q.score <= +(high || 1))
    .sort((a, b) => sign * (a[key] - b[key]) || b.score - a.score);
  shown.replaceChildren();
  showMore();
}

controls.addEventListener("input", update);
controls.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
update();

// The article shaded by one head, overall or for one attending word, and the alignment matrix.
const SIDES = ["article", "summary", "query"];
const CHARACTER = 11; // pixels for a label's line in the matrix
let view = null; // what is on show: { article, kind, index, attention, word }

const wordsOf = (side) => [...$(`${side}-text`).querySelectorAll(".word")];
const shade = (strength) => `rgba(30, 150, 230, ${0.85 * strength})`;

function renderControls(head, kind) {
  const numbers = (count) => [...Array(count).keys()].map((number) => [number, number]);
  fillSelect("kind", data.kinds.map(({ name }) => [name, name]), kind.name);
  fillSelect("layer", numbers(kind.layers), head.layer);
  fillSelect("head", numbers(kind.heads), head.head);
  fillSelect("article", data.articles.map(({ id }) => [id, id]), state.article);
}

function renderExamples(head) {
  if ($("examples").dataset.head !== head.name) {
    const own = data.examples.filter((example) => example.head === head.name);
    const lines = [...new Set(own.map(({ role }) => role))].map((role) => {
      const examples = own.filter((example) => example.role === role);
      const label = data.metrics.find(([key]) => key === examples[0].metric)[1];
      return element("p", {}, `${role}, by ${label}:`, ...examples.map((example) => element("button",
        { type: "button", "data-id": example.id, "data-band": example.band, onclick: () => choose({ article: example.id }) },
        `${example.band} ${fixed(example.value)}${example.null == null ? "" : ` (null ${fixed(example.null)})`}`)));
    });
    const rule = "These articles come from the middle, the top and the bottom tenth for this head.";
    $("examples").replaceChildren(...lines, element("p", { class: "note" }, own.length ? rule : "This head has no role, so no articles were chosen for it."));
    $("examples").dataset.head = head.name;
  }
  $("examples").querySelector("[role=alert]")?.remove();
  for (const button of $("examples").querySelectorAll("button")) button.setAttribute("aria-pressed", button.dataset.id === state.article);
}

function renderText(side) {
  const { words, gaps, copy, ...tags } = view.article[side];
  const shown = tags[$("tags").value];
  $(`${side}-text`).replaceChildren(...words.flatMap((word, index) => {
    const span = element("span", { class: copy ? "word gated" : "word", "data-index": index }, word);
    if (shown && shown[index] !== "O") span.dataset.tag = shown[index];
    if (copy) span.style.setProperty("--copy", `${100 * copy[index]}%`);
    return [gaps[index], span];
  }));
  if (!words.length) $(`${side}-text`).append("(empty)");
  $(`${side}-text`).tabIndex = side === view.kind.queries ? 0 : -1;
}

function describe(row) {
  const { article, kind, word, attention } = view;
  if (word === null) {
    const gate = article.summary.copy ? " The orange bar under a summary word is its copy probability." : "";
    return `Overall attention; the darkest word has the most. Point at a word of the ${kind.queries}, ` +
      `or tab to it and use the arrow keys, for that word's attention.${gate}`;
  }
  const name = `“${article[kind.queries].words[word]}”`;
  if (!row) return `${name} has no piece in this model, so it attends to nothing.`;
  const largest = Math.max(...row.weights);
  const held = row.weights.reduce((sum, weight) => sum + weight);
  const copy = kind.queries === "summary" && article.summary.copy ? ` Copy probability ${fixed(article.summary.copy[word])}.` : "";
  const most = largest ? ` attends most to “${article[kind.keys].words[row.weights.indexOf(largest)]}” (${percent(largest)})` : " attends to no word";
  return `${name}${most}.${copy} Its ${attention.kept} largest weights are shown and hold ${percent(Math.min(1, held))}; ` +
    `special tokens take ${percent(row.special)}.`;
}

function pointAt(word) {
  view.word = word;
  const { article, kind, attention, index } = view;
  const row = word === null ? null : attention.row(index, word);
  const weights = word === null ? attention.overall(index) : (row?.weights ?? []);
  const largest = Math.max(1e-9, ...weights);
  const { pos, ner } = article[kind.keys];
  wordsOf(kind.keys).forEach((span, at) => {
    span.style.backgroundColor = shade((weights[at] ?? 0) / largest);
    span.dataset.weight = weights[at] ?? 0;
    span.title = `${percent(weights[at] ?? 0)}${pos ? `, ${pos[at]}, ${ner[at]}` : ""}`;
  });
  wordsOf(kind.queries).forEach((span, at) => span.classList.toggle("current", at === word));
  $("status").textContent = describe(row);
}

function renderMatrix() {
  const { article, kind, attention, index } = view;
  const [queries, keys] = [article[kind.queries].words, article[kind.keys].words];
  const rows = queries.map((_, word) => attention.row(index, word)?.weights ?? []);
  const canvas = $("matrix");
  const margin = 84;
  const width = Math.max(1, Math.min(16, (canvas.parentElement.clientWidth - margin - 2) / Math.max(1, keys.length)));
  const height = queries.length <= 120 ? CHARACTER : 2;
  const top = width >= CHARACTER - 2 ? margin : 18;
  const size = [margin + width * keys.length + 1, top + height * queries.length + 1];
  [canvas.width, canvas.height] = size.map((length) => Math.ceil(length * devicePixelRatio));
  canvas.style.width = `${Math.ceil(size[0])}px`;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "10px system-ui, sans-serif";
  pen.textBaseline = "middle";
  keys.forEach((word, at) => {
    pen.save();
    pen.translate(margin + (at + 0.5) * width, top - 4);
    if (top === margin) pen.rotate(-Math.PI / 2);
    if (top === margin || at % 50 === 0) pen.fillText(top === margin ? word : at, 0, top === margin ? 0 : -4, margin - 6);
    pen.restore();
  });
  pen.textAlign = "right";
  queries.forEach((word, at) => {
    if (height === CHARACTER || at % 50 === 0) pen.fillText(height === CHARACTER ? word : at, margin - 4, top + (at + 0.5) * height, margin - 6);
  });
  rows.forEach((weights, row) => weights.forEach((weight, column) => {
    if (!weight) return;
    pen.fillStyle = `rgba(0, 70, 130, ${Math.sqrt(weight)})`;
    pen.fillRect(margin + column * width, top + row * height, width, height);
  }));
  pen.strokeStyle = "#d5dae0";
  pen.strokeRect(margin, top, width * keys.length, height * queries.length);

  const caption = `Rows are words of the ${kind.queries}, and columns are words of the ${kind.keys}. ` +
    `Each row shows its ${attention.kept} largest weights, on a square-root scale.`;
  canvas.setAttribute("aria-label", caption);
  canvas.onpointerleave = () => ($("cell").textContent = caption);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const [row, column] = [Math.floor((offsetY - top) / height), Math.floor((offsetX - margin) / width)];
    const weight = rows[row]?.[column];
    $("cell").textContent = weight === undefined ? caption : `“${queries[row]}” → “${keys[column]}”: ${weight ? percent(weight) : "not among the largest"}`;
  };
  canvas.onpointerleave();
}

async function renderViewer() {
  const wanted = `${state.head} ${state.article}`;
  const head = data.heads[state.head];
  const kind = kindOf(head);
  const article = data.articles.find(({ id }) => id === state.article);
  renderControls(head, kind);
  renderExamples(head);
  const attention = view?.article === article && view.kind === kind ? view.attention : await unpack(article, kind);
  if (wanted !== `${state.head} ${state.article}`) return; // the reader moved on meanwhile
  view = { article, kind, attention, index: head.layer * kind.heads + head.head };
  $("query").hidden = !article.query;
  SIDES.filter((side) => article[side]).forEach(renderText);
  pointAt(null);
  renderMatrix();
  $("viewer").dataset.showing = wanted;
}

for (const side of SIDES) {
  const box = $(`${side}-text`);
  const listen = (type, handle) => box.addEventListener(type, (event) => view?.kind.queries === side && handle(event));
  listen("pointerover", ({ target }) => target.dataset.index && pointAt(Number(target.dataset.index)));
  listen("pointerleave", () => pointAt(null));
  listen("blur", () => pointAt(null));
  listen("keydown", (event) => {
    const last = view.article[side].words.length - 1;
    const at = view.word ?? -1;
    const next = { ArrowRight: Math.min(last, at + 1), ArrowLeft: Math.max(0, at - 1), Home: 0, End: last, Escape: null }[event.key];
    if (next === undefined || last < 0) return;
    event.preventDefault();
    pointAt(next);
  });
}
for (const id of ["kind", "layer", "head"]) {
  $(id).addEventListener("change", () => {
    const name = `${$("kind").value}.${$("layer").value}.${$("head").value}`;
    choose({ head: name in data.heads ? name : `${$("kind").value}.0.0` });
  });
}
$("article").addEventListener("change", (event) => choose({ article: event.target.value }));
$("tags").addEventListener("change", renderViewer);
renderers.push(renderViewer);

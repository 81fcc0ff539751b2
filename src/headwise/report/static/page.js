// The page's data and state. The state lives in the address, so that a link shares the view.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const state = {};
const renderers = [];

const kindOf = (head) => data.kinds.find((kind) => kind.name === head.kind);
const fixed = (value, digits = 2) => (value == null ? "–" : value.toFixed(digits).replace(/^-(0\.0+)$/, "$1"));
const percent = (value) => `${(100 * value).toFixed(value < 0.0995 ? 1 : 0)}%`;

// Children that are strings become text nodes, so users' text stays text.
function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

function fillSelect(id, options, value) {
  $(id).replaceChildren(...options.map(([key, label]) => element("option", { value: key }, String(label))));
  $(id).value = value;
}

// A head opens on its typical article, never on its best.
function usualArticle(head) {
  return data.examples.find((example) => example.head === head && example.band === "typical")?.id;
}

function update(changes) {
  Object.assign(state, changes);
  const address = `#${new URLSearchParams(state)}`;
  $("share").href = address;
  renderers.forEach((render) => render());
  return address;
}

function choose(changes) {
  const address = update(changes);
  try {
    history.replaceState(null, "", address);
  } catch {
    // A sandboxed frame, such as MLflow's or a notebook's, has no address to keep.
  }
}

function chooseHead(head) {
  choose({ head, article: usualArticle(head) ?? state.article });
}

function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const head = Object.hasOwn(data.heads, asked.get("head")) ? asked.get("head") : data.opening;
  const article = data.articles.find(({ id }) => id === asked.get("article"))?.id;
  const metric = data.metrics.find(([key]) => key === asked.get("metric"))?.[0];
  update({ head, article: article ?? usualArticle(head) ?? data.articles[0].id, metric: metric ?? data.metrics[0][0] });
  const missing = ["head", "article"].filter((key) => asked.has(key) && asked.get(key) !== state[key]);
  if (missing.length) {
    const names = missing.map((key) => `${key} ${asked.get(key)}`).join(" and no ");
    $("examples").prepend(element("p", { role: "alert" }, `This report has no ${names}; it shows another.`));
  }
  if (asked.has("head")) $(asked.has("article") ? "viewer" : "heads").scrollIntoView();
}

function start() {
  for (const link of document.querySelectorAll("a[data-head]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      chooseHead(link.dataset.head);
      $("heads").scrollIntoView();
      document.querySelector('.map [aria-pressed="true"]').focus({ preventScroll: true });
    });
  }
  addEventListener("hashchange", readAddress);
  readAddress();
}

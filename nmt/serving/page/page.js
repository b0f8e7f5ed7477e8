// Text reaches the document only as text nodes. The server's Content-Security-Policy refuses any other way.

const ALTERNATIVES = 3;
const MAP_TOKENS = 60; // on either side of a heat map
const VERBS = { translate: "Translate", summarize: "Summarize", paraphrase: "Paraphrase", denoise: "Denoise" };

const $ = id => document.getElementById(id);
const running = new Map(); // the request under way, for each route
let offers = [];
let settings;
let typingTimer;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A newer request to the same route replaces an older one, whose work the server then drops. */
async function post(route, fields) {
  running.get(route)?.abort();
  const controller = new AbortController();
  running.set(route, controller);
  const response = await fetch(route, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, api_key: $("key").value }),
    signal: controller.signal,
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function explained(error) {
  return error instanceof TypeError ? "The server does not answer. Is nmt serve still running?" : error.message;
}

/** Makes `items` one stop for the Tab key, within which the arrow keys move. Returns a function that selects one. */
function selectable(items, onSelect) {
  const steps = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -Infinity, End: Infinity };
  let selected;
  function select(index) {
    if (index === selected) return;
    if (selected !== undefined) Object.assign(items[selected], { tabIndex: -1, ariaPressed: "false" });
    Object.assign(items[index], { tabIndex: 0, ariaPressed: "true" });
    selected = index;
    onSelect(index);
  }
  items.forEach((item, index) => {
    Object.assign(item, { role: "button", tabIndex: -1, ariaPressed: "false" });
    item.addEventListener("focus", () => select(index));
    item.addEventListener("click", () => select(index));
    item.addEventListener("keydown", event => {
      if (!(event.key in steps)) return;
      event.preventDefault();
      items[Math.min(Math.max(index + steps[event.key], 0), items.length - 1)].focus();
    });
  });
  return select;
}

function offerLabel({ model, task, sources, targets, prefix }) {
  const [from, to] = [sources, targets].map(side => (side.length > 1 ? `${side.length} languages` : side[0].name));
  const languages = from === to ? from : `${from} → ${to}`;
  const parts = [task === "translate" ? "" : VERBS[task], languages === "Any" ? "" : languages, prefix?.trim()];
  return [...parts, model].filter(Boolean).join(" · ");
}

function showLanguages() {
  const { sources, targets } = offers[$("offer").value];
  for (const [select, languages] of [[$("source"), sources], [$("target"), targets]]) {
    const sorted = languages.toSorted((a, b) => a.name.localeCompare(b.name));
    select.replaceChildren(...sorted.map(({ code, name }) => new Option(name, code)));
    select.parentElement.hidden = languages.length < 2;
  }
  if (sources.some(({ code }) => code === "en")) $("source").value = "en";
  if ($("target").value === $("source").value && targets.length > 1) $("target").selectedIndex ||= 1;
}

async function run() {
  clearTimeout(typingTimer);
  const { model, task, prefix } = offers[$("offer").value];
  const choice = { model, task, prefix, source: $("source").value, target: $("target").value };
  $("output").ariaBusy = "true";
  $("status").textContent = "Working…";
  try {
    const answer = await post("sentences", { ...choice, q: $("input").value, alternatives: ALTERNATIVES });
    $("error").textContent = "";
    showOutput(answer, choice);
  } catch (error) {
    if (error.name === "AbortError") return;
    showOutput({ text: "", sentences: [] }, choice);
    $("error").textContent = explained(error);
  }
  $("output").ariaBusy = "false";
}

function showOutput({ text, sentences }, choice) {
  const written = sentences.filter(sentence => sentence.text.trim());
  const spans = [];
  let shown = 0;
  $("output").replaceChildren();
  for (const sentence of written) {
    const own = sentence.text.trim();
    const start = text.indexOf(own, shown);
    spans.push(element("span", { className: sentence.truncated ? "truncated" : "" }, own));
    $("output").append(text.slice(shown, start), spans.at(-1));
    shown = start + own.length;
  }
  $("output").append(text.slice(shown));
  $("details").hidden = !spans.length;
  const hint = spans.length > 1 ? "Select a sentence to see its alternatives and attention." : "";
  const isCut = sentences.some(sentence => sentence.truncated);
  $("status").textContent = isCut ? "What is underlined is incomplete: it was too long for the model." : hint;
  if (spans.length) selectable(spans, index => showSentence(written[index], spans[index], choice))(0);
}

function showSentence(sentence, span, choice) {
  $("sentence").textContent = sentence.source;
  const options = [sentence.text, ...sentence.alternatives].map(output => {
    const radio = element("input", { type: "radio", name: "alternative", checked: output.trim() === span.textContent });
    radio.addEventListener("change", () => {
      span.textContent = output.trim();
      showAttention(sentence.source, output, choice);
    });
    return element("label", {}, radio, element("span", { dir: "auto" }, output));
  });
  $("alternatives").replaceChildren(...options);
  showAttention(sentence.source, span.textContent, choice);
}

async function showAttention(q, output, choice) {
  try {
    drawAttention(await post("attention", { ...choice, q, output }));
  } catch (error) {
    if (error.name === "AbortError") return;
    for (const id of ["source-tokens", "target-tokens", "map"]) $(id).replaceChildren();
    $("attended").textContent = explained(error);
    $("map").hidden = true;
  }
}

function drawAttention({ source, target, weights, layer }) {
  const spans = tokens => tokens.map(token => element("span", {}, token.trim() || "␣"));
  const [sources, targets] = [spans(source), spans(target)];
  $("source-tokens").replaceChildren(...sources);
  $("target-tokens").replaceChildren(...targets);
  const select = selectable(targets, row => {
    const most = Math.max(...weights[row]);
    sources.forEach((span, column) => span.style.setProperty("--weight", weights[row][column] / most));
    const [writes, reads] = [targets[row], sources[weights[row].indexOf(most)]].map(span => span.textContent);
    $("attended").textContent = `For “${writes}”, layer ${layer} looks most at “${reads}” (${percent(most)}).`;
  });
  targets.forEach((span, row) => span.addEventListener("mousemove", () => select(row)));
  select(0);

  $("map").hidden = Math.max(source.length, target.length) > MAP_TOKENS;
  $("map").replaceChildren($("map").hidden ? "" : heatMap(spans(source), spans(target), weights));
}

function heatMap(columns, rows, weights) {
  const head = element("tr", {}, element("th"), ...columns.map(column => element("th", {}, column)));
  const body = rows.map((label, row) => {
    const cells = weights[row].map(weight => {
      const cell = element("td", { title: percent(weight) });
      cell.style.setProperty("--weight", weight);
      return cell;
    });
    return element("tr", {}, element("th", {}, label), ...cells);
  });
  return element("table", {}, element("thead", {}, head), element("tbody", {}, ...body));
}

function percent(weight) {
  return `${Math.round(100 * weight)}%`;
}

function onTyping() {
  const counts = [[...$("input").value].length, settings.charLimit].map(count => count.toLocaleString("en"));
  $("count").textContent = `${counts[0]} of ${counts[1]} characters`;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(run, settings.frontendTimeout);
}

async function start() {
  const read = async route => (await fetch(route)).json();
  const [models, frontend] = await Promise.all([read("models"), read("frontend/settings")]);
  settings = frontend;
  offers = models.flatMap(offer => (offer.prefixes.length > 1 ? offer.prefixes.map(prefix => ({ ...offer, prefix })) : offer));
  $("offer").replaceChildren(...offers.map((offer, index) => new Option(offerLabel(offer), index)));
  $("key").parentElement.hidden = !settings.keyRequired;
  showLanguages();

  $("offer").addEventListener("change", showLanguages);
  for (const id of ["offer", "source", "target", "key"]) $(id).addEventListener("change", run);
  $("input").addEventListener("input", onTyping);
  $("input").addEventListener("keydown", event => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
  });
  $("form").addEventListener("submit", event => {
    event.preventDefault();
    run();
  });
  if ($("input").value) onTyping(); // typed already, or restored by the browser
}

start().catch(error => ($("error").textContent = explained(error)));

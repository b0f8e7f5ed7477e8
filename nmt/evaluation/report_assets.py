"""The style and the script of the report page. Neither ever holds users' text."""

STYLE = """
:root { color-scheme: light dark; --line: #8884; --dim: light-dark(#59616b, #a4abb5); --bar: #4a8fe755;
  --extra: light-dark(#ffd9d4, #6b2a24); --missing: light-dark(#cdeccf, #1f5229); }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; }
h2 { font-size: 1.15rem; margin: 2rem 0 .4rem; }
p, small, dt, header { color: var(--dim); }
p { margin: .3rem 0; overflow-wrap: anywhere; }
section { overflow-x: auto; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(20rem, 1fr)); gap: 0 2rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: .2rem .6rem; border-bottom: 1px solid var(--line); white-space: nowrap; }
th:first-child { text-align: left; }
meter { width: 4rem; margin-left: .5rem; }
form { position: sticky; top: 0; z-index: 1; background: Canvas; padding: .6rem 0; display: flex; flex-wrap: wrap;
  gap: .4rem 1rem; align-items: center; border-bottom: 1px solid var(--line); }
select, input, button { font: inherit; }
article { padding: .6rem 0; border-bottom: 1px solid var(--line); }
article header { font-size: .85rem; display: flex; flex-wrap: wrap; gap: 0 1rem; }
article header b { color: light-dark(#b3261e, #ff9c94); }
dl { display: grid; grid-template-columns: 5.5rem minmax(0, 1fr); margin: 0; }
dt { font-size: .85rem; line-height: 1.8; }
dd { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
mark { color: inherit; background: var(--extra); }
.other mark { background: var(--missing); }
"""

# Only the first sentences are in the document. The others wait in a template, which costs no layout.
SCRIPT = """
const form = document.querySelector("form"), list = document.querySelector("#sentences");
const more = document.querySelector("#more"), PAGE = list.children.length;
const all = [...list.children, ...document.querySelector("template").content.children];
const texts = new Map(all.map(row => [row, [...row.querySelectorAll("dd")].map(dd => dd.textContent).join("\\n")]));
let chosen = all, shown = PAGE;

function draw() {
  list.replaceChildren(...chosen.slice(0, shown));
  more.hidden = shown >= chosen.length;
  form.elements.count.value = `${Math.min(shown, chosen.length)} of ${chosen.length}`;
}

function choose() {
  const [key, sign] = form.elements.order.value.split(" "), fault = form.elements.fault.value;
  const wanted = form.elements.search.value.toLowerCase();
  chosen = all
    .filter(row => !fault || row.dataset.faults.split(" ").includes(fault))
    .filter(row => texts.get(row).toLowerCase().includes(wanted))
    .map(row => [sign * row.dataset[key], row])
    .sort((a, b) => a[0] - b[0])
    .map(([, row]) => row);
  shown = PAGE;
  draw();
}

form.addEventListener("input", choose);
form.addEventListener("submit", event => event.preventDefault());
more.addEventListener("click", () => { shown += PAGE; draw(); });
choose();
"""

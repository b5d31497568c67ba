// Refreshes the elements marked data-live from the page's own address, and draws the chart of rates.

const REFRESH_MS = 2000;
const WINDOW_MS = 60000;

const chart = document.getElementById("chart");
let samples = [];

async function refresh() {
  // Built afresh, since fetch refuses an address that holds a password.
  const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const shown of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(shown.id);
    if (fresh) update(shown, fresh);
  }
}

// Replaces only what changed, so that a click, a selection or the focus survives.
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const children = [...fresh.childNodes];
  if (shown.cloneNode().isEqualNode(fresh.cloneNode()) && shown.childNodes.length === children.length) {
    children.forEach((child, index) => update(shown.childNodes[index], child));
  } else {
    shown.replaceWith(fresh);
  }
}

function sample() {
  const totals = document.getElementById("totals").dataset;
  const now = performance.now();
  samples = samples.filter((each) => now - each.at < WINDOW_MS + 2 * REFRESH_MS);
  samples.push({ at: now, in: Number(totals.in), out: Number(totals.out) });
}

function draw() {
  const now = samples.at(-1).at;
  const rates = samples.slice(1).map((each, index) => {
    const before = samples[index];
    // The counts start again when the broker does.
    const rate = (side) => (1000 * Math.max(0, each[side] - before[side])) / (each.at - before.at);
    return { x: Math.max(0, 100 - (100 * (now - each.at)) / WINDOW_MS), in: rate("in"), out: rate("out") };
  });
  const top = roundUp(Math.max(4, ...rates.flatMap((each) => [each.in, each.out])));
  chart.querySelectorAll(".scale span").forEach((label, index) => (label.textContent = format(top * (1 - index / 2))));
  for (const side of rates.length ? ["in", "out"] : []) {
    const line = rates.map((each) => `${each.x},${100 - (100 * each[side]) / top}`).join(" ");
    chart.querySelector(`.${side} polyline`).setAttribute("points", line);
    chart.querySelector(`.${side} polygon`).setAttribute("points", `${rates[0].x},100 ${line} 100,100`);
    chart.querySelector(`.${side} b`).textContent = format(rates.at(-1)[side]);
  }
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

function format(rate) {
  return rate.toLocaleString("en", { maximumFractionDigits: rate < 10 ? 1 : 0 });
}

async function keepFresh() {
  if (chart) sample();
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    const isFresh = await refresh().then(() => true, () => false);
    document.getElementById("stale").hidden = isFresh;
    if (isFresh && chart) {
      sample();
      draw();
    }
  }
}

for (const form of document.querySelectorAll("[data-confirm]")) {
  form.addEventListener("submit", (event) => confirm(form.dataset.confirm) || event.preventDefault());
}
if (document.querySelector("[data-live]")) keepFresh();

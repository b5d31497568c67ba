// Watches for an outage, refreshes the elements marked data-live, draws the chart of rates, and guards the forms.

const REFRESH_MS = 2000;
const WINDOW_MS = 60000;

const chart = document.getElementById("chart");
let samples = [];

async function load(address) {
  // Built afresh, since fetch refuses an address that holds a password.
  const url = new URL(address, location.origin + location.pathname);
  const response = await fetch(url, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

// Shows or hides the bar at the top, and tells whether all is well.
async function checkOutage() {
  const problem = await load("outage").then(
    (reason) => reason && ["The broker does not answer.", reason],
    () => ["The console does not answer.", "What this page shows may be out of date."],
  );
  const bar = document.getElementById("outage");
  bar.hidden = !problem;
  if (problem) problem.forEach((text, index) => update(bar.children[index], withText(bar.children[index], text)));
  return !problem;
}

function withText(element, textContent) {
  return Object.assign(element.cloneNode(), { textContent });
}

async function refresh() {
  const page = new DOMParser().parseFromString(await load(""), "text/html");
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
  checkOutage();
  while (true) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden) continue;
    const isUp = await checkOutage();
    if (isUp && document.getElementById("waiting")) return location.reload();
    // The listeners' states are known in an outage too.
    if (!document.querySelector("[data-live]") || (chart && !isUp)) continue;
    const isFresh = await refresh().then(() => true, () => false);
    if (isFresh && chart) {
      sample();
      draw();
    }
  }
}

function guardForms() {
  // The second half of a double click may land on the next page, or on a button that a refresh has just changed.
  addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
  // A page that the Back button restores would offer what has been done already.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  addEventListener("submit", (event) => event.target.method === "post" && event.submitter?.classList.add("busy"));
}

function followTicks(all) {
  const rows = [...all.form.querySelectorAll("[type=checkbox][name]")];
  const follow = (event) => {
    if (event?.target === all) rows.forEach((row) => (row.checked = all.checked));
    all.checked = rows.every((row) => row.checked);
    for (const button of all.form.querySelectorAll("[data-needs-ticks]")) button.disabled = !rows.some((row) => row.checked);
  };
  all.form.addEventListener("change", follow);
  addEventListener("pageshow", follow);
  follow();
}

guardForms();
document.querySelectorAll("[data-ticks-all]").forEach(followTicks);
keepFresh();

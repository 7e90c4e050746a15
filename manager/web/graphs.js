// IOPS, bandwidth and latency over time, with a volume's limits drawn on them.

import { latest } from "./api.js";
import { element } from "./dom.js";
import { bandwidth, count, latency } from "./format.js";

/**
 * @typedef {{title: string, key: "iops" | "bandwidth" | "latency_us", format: (value: number) => string,
 *   lines: [string, keyof Limits, string][]}} Kind
 * @type {Kind[]}
 */
const KINDS = [
  { title: "IOPS", key: "iops", format: count,
    lines: [["Min", "min_iops", "--good"], ["Max", "max_iops", "--bad"], ["Burst", "burst_iops", "--warn"]] },
  { title: "Bandwidth", key: "bandwidth", format: bandwidth, lines: [["Max", "max_bandwidth", "--bad"]] },
  { title: "Latency", key: "latency_us", format: latency, lines: [] },
];

/** @type {Map<string, {kind: Kind, history?: Rates, limits?: Limits}>} What the page has asked for. */
const wanted = new Map();
/** @type {Map<HTMLElement, {chart: Chart, drawn?: Rates}>} */
const charts = new Map();

/** @param {string} name */
function colour(name) {
  return getComputedStyle(document.body).getPropertyValue(name);
}

/**
 * @param {Scene} scene
 * @param {Record<string, string>} subject The arguments of `history`.
 * @param {Limits} [limits]
 */
export function graphs(scene, subject, limits) {
  const query = { ...subject, span: scene.input.span || "live" };
  const history = latest("history", query, query.span === "day" ? 10000 : 900).result;
  return element("div.graphs", {}, KINDS.map((kind) => {
    const key = JSON.stringify([query, kind.key]);
    wanted.set(key, { kind, history, limits });
    return element("div", {}, element("h3.faint", {}, kind.title), element("div.plot", { "data-keep": key },
      element("canvas", { role: "img", "aria-label": `Graph of ${kind.title}` })));
  }));
}

/** @param {Scene} scene */
export function spanSwitch(scene) {
  return [["live", "Live"], ["day", "Last day"]].map(([value, title]) =>
    element("button", { name: "span", value, "aria-pressed": String((scene.input.span || "live") === value) }, title));
}

/**
 * @param {HTMLElement} plot
 * @param {Kind} kind
 */
function createChart(plot, kind) {
  const style = { color: colour("--faint"), maxTicksLimit: 5, maxRotation: 0, includeBounds: false };
  const grid = { color: colour("--line") };
  /** @param {number} seconds */
  const time = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hour12: false });
  return new Chart(/** @type {HTMLCanvasElement} */ (plot.firstChild), {
    type: "line",
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "nearest", axis: "x", intersect: false },
      elements: { point: { radius: 0 }, line: { borderWidth: 2 } },
      scales: {
        x: { type: "linear", grid, ticks: { ...style, maxTicksLimit: 4, callback: time } },
        y: { beginAtZero: true, grace: "5%", suggestedMax: 4, grid, ticks: { ...style, callback: kind.format } },
      },
      plugins: {
        legend: { align: "end", labels: {
          color: style.color, boxHeight: 0, boxWidth: 14,
          filter: (/** @type {{datasetIndex: number}} */ item) => item.datasetIndex > 0,
        } },
        tooltip: { callbacks: {
          title: (/** @type {{parsed: {x: number}}[]} */ items) => time(items[0].parsed.x),
          label: (/** @type {{parsed: {y: number}}} */ item) => kind.format(item.parsed.y),
        } },
      },
    },
  });
}

/**
 * @param {Chart} chart
 * @param {Kind} kind
 * @param {Rates} history
 * @param {Limits} [limits]
 */
function fill(chart, kind, history, limits) {
  const data = history[kind.key].map((y, i) => ({ x: history.first_at + i * history.step_seconds, y }));
  const [min, max] = [data[0].x, data[data.length - 1].x];
  const lines = limits ? kind.lines.filter(([, key]) => limits[key]).map(([title, key, tone]) => ({
    label: `${title} ${kind.format(limits[key])}`,
    data: [min, max].map((x) => ({ x, y: limits[key] })),
    borderColor: colour(tone), borderDash: [5, 4], borderWidth: 1.5,
  })) : [];
  /* A point without neighbours makes no line. */
  const pointRadius = data.map((_, i) => ([data[i - 1], data[i + 1]].some((next) => next && next.y !== null) ? 0 : 2));
  chart.data.datasets = [{ data, pointRadius, borderColor: colour("--accent") }, ...lines];
  Object.assign(chart.options.scales.x, { min, max });
  if (kind.key === "bandwidth") {
    const highest = Math.max(4, limits ? limits.max_bandwidth : 0, ...data.map(({ y }) => y || 0));
    chart.options.scales.y.ticks.stepSize = 2 ** Math.ceil(Math.log2(highest / 3));
  }
  chart.update();
}

/** Follows each rendering of the page. */
export function drawGraphs() {
  for (const [plot, { chart }] of charts) {
    if (plot.isConnected) continue;
    chart.destroy();
    charts.delete(plot);
  }
  for (const plot of /** @type {HTMLElement[]} */ (Array.from(document.querySelectorAll(".plot")))) {
    const wish = wanted.get(plot.dataset.keep || "");
    if (!wish || !wish.history) continue;
    const { chart, drawn } = charts.get(plot) || { chart: createChart(plot, wish.kind), drawn: undefined };
    if (drawn !== wish.history) fill(chart, wish.kind, wish.history, wish.limits);
    charts.set(plot, { chart, drawn: wish.history });
  }
  wanted.clear();
}

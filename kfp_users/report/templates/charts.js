// Draws each figure from the JSON beside it. Foreign text reaches the page only through textContent.
"use strict";

const touch = matchMedia("(hover: none)").matches;
const font = { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#5d6879" };
const axis = { gridcolor: "#eef0f3", linecolor: "#d0d5dd", zeroline: false, automargin: false };
const charts = [...document.querySelectorAll(".chart")].map((element) => ({
  ...JSON.parse(element.querySelector("script").textContent),
  plot: element.querySelector(".plot"),
  legend: element.querySelector(".legend"),
  hidden: new Set(),
}));
let view = 0;
let zoom = null;

function layoutOf(chart, traces) {
  const own = structuredClone(chart.layout);
  const width = chart.plot.clientWidth;
  const annotations = (own.annotations ?? []).filter((a) => !a.share || a.share * (width - 70) > 6 * a.text.length);
  if (!traces.length) {
    annotations.push({ text: chart.empty, showarrow: false, xref: "paper", yref: "paper", x: 0.5, y: 0.5 });
  }
  const yaxis = traces.find((trace) => trace.yaxis_layout)?.yaxis_layout ?? own.yaxis;
  if (yaxis?.type === "log") {
    annotations.push({ text: "log scale", showarrow: false, xref: "paper", yref: "paper", x: 0, y: 1, xanchor: "right", yanchor: "bottom", yshift: 4 });
  }
  return {
    font,
    width,
    height: chart.plot.clientHeight,
    showlegend: false,
    barmode: "stack",
    hovermode: "x unified",
    hoverlabel: { namelength: -1, bgcolor: "#fff", bordercolor: "#d0d5dd", font: { ...font, size: 12, color: "#101828" } },
    // A finger must still scroll the page.
    dragmode: chart.timed && !touch ? "zoom" : false,
    ...own,
    annotations,
    margin: { l: 62, r: 18, t: 20, b: own.xaxis?.title ? 46 : 26, pad: 3, ...own.margin },
    xaxis: {
      ...axis, showline: true, tickangle: 0, nticks: Math.max(4, Math.floor(width / 85)), fixedrange: !chart.timed,
      ...own.xaxis, ...(chart.timed && zoom ? { range: [...zoom] } : {}),
    },
    yaxis: { ...axis, nticks: 6, fixedrange: true, visible: traces.length > 0, ...structuredClone(yaxis) },
  };
}

function tracesOf(chart) {
  return chart.traces.filter((trace) => (trace.view ?? view) === view);
}

// Apart from `draw`, since replacing a button would take the keyboard's focus from it.
function drawLegend(chart) {
  const traces = tracesOf(chart);
  const named = new Map(traces.filter((trace) => trace.legend_text).map((trace) => [trace.legend_text, trace]));
  const worthIt = named.size > 1 || traces.some((trace) => trace.type === "bar" || trace.always_named);
  chart.legend.replaceChildren(...[...(worthIt ? named : [])].map(([name, trace]) => {
    const button = document.createElement("button");
    const swatch = document.createElement("i");
    swatch.style.borderTopColor = trace.swatch;
    swatch.style.borderTopStyle = trace.line?.dash === "dot" ? "dotted" : "solid";
    button.append(trace.legend_mark ? `${trace.legend_mark} ` : swatch, name);
    button.setAttribute("aria-pressed", !chart.hidden.has(name));
    button.onclick = () => {
      if (!chart.hidden.delete(name)) chart.hidden.add(name);
      button.setAttribute("aria-pressed", !chart.hidden.has(name));
      draw(chart);
    };
    return button;
  }));
}

function draw(chart) {
  const traces = tracesOf(chart);
  const data = traces.map((trace) => ({ ...trace, visible: !chart.hidden.has(trace.legend_text) }));
  const config = { displayModeBar: false, doubleClick: false, showTips: false };
  return Plotly.react(chart.plot, data, layoutOf(chart, traces), config);
}

function drawTimed() {
  charts.filter((chart) => chart.timed && chart.plot.data).forEach(draw);
}

function zoomTo(range) {
  zoom = range;
  drawTimed();
}

function fit(chart) {
  if (chart.plot.layout?.width !== chart.plot.clientWidth) draw(chart);
}

// No script runs once the browser has laid out the paper, so the page takes the paper's width before that.
function prepareToPrint() {
  const folded = [...document.querySelectorAll("details:not([open])")];
  const setPrinting = (printing) => {
    document.documentElement.classList.toggle("printing", printing);
    folded.forEach((details) => details.toggleAttribute("open", printing));
    charts.forEach(fit);
  };
  const scrolled = scrollY;
  setPrinting(true);
  addEventListener("afterprint", () => {
    setPrinting(false);
    scrollTo(0, scrolled);
  }, { once: true });
}

async function start() {
  for (const section of document.querySelectorAll("nav ~ section")) {
    const link = Object.assign(document.createElement("a"), { href: `#${section.id}` });
    link.textContent = section.querySelector("h2").textContent;
    document.querySelector("nav").append(link);
  }
  const buttons = [...document.querySelectorAll(".views button")];
  buttons.forEach((button, index) => button.addEventListener("click", () => {
    view = index;
    buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
    charts.forEach(drawLegend);
    drawTimed();
  }));
  charts.forEach((chart) => chart.plot.replaceChildren());
  charts.forEach(drawLegend);
  addEventListener("beforeprint", prepareToPrint);
  for (const chart of charts) {
    await draw(chart);
    new ResizeObserver(() => fit(chart)).observe(chart.plot);
    if (chart.timed) {
      chart.plot.on("plotly_relayout", (change) => {
        if ("xaxis.range[0]" in change || "xaxis.range[1]" in change) zoomTo([...chart.plot.layout.xaxis.range]);
      });
      // Plotly's own event is for a double tap. It times two clicks itself, and misses those of a slow hand or machine.
      chart.plot.on("plotly_doubleclick", () => zoomTo(null));
      // It also covers the chart while a button is down, so the chart gets no dblclick.
      chart.plot.addEventListener("mousedown", (event) => {
        if (event.detail !== 2) return;
        event.stopPropagation();
        zoomTo(null);
      }, true);
    }
    // Lets the browser paint and scroll between charts. Unlike a timer, it isn't slowed in a background tab.
    await new Promise((resolve) => {
      const channel = new MessageChannel();
      channel.port1.onmessage = resolve;
      channel.port2.postMessage(null);
    });
  }
  document.body.dataset.drawn = "true";
}

start();

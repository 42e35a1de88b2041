function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  body.append(...[...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map(row => row.cells[heading.cellIndex]);
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;  // empty cells stay last
    const byText = () => a.textContent.localeCompare(b.textContent, "en", {numeric: true});
    return sign * ("value" in a.dataset ? a.dataset.value - b.dataset.value : byText());
  }));
}

function filter(form) {
  const chosen = new FormData(form), sections = [...document.querySelectorAll("section")];
  for (const section of sections) {
    const keys = JSON.parse(section.dataset.keys);
    section.hidden = [...chosen].some(([name, value]) => value && !keys[name].includes(value));
  }
  for (const row of document.querySelectorAll("tbody tr")) {
    row.classList.toggle("chosen", row.dataset.algorithm === chosen.get("algorithm"));
  }
  form.querySelector("output").value = `${sections.filter(one => !one.hidden).length} of ${sections.length} tables`;
}

async function unpackPlotly() {
  const packed = atob(document.getElementById("plotly").textContent);
  const bytes = new Uint8Array(packed.length).map((_, index) => packed.charCodeAt(index));
  const source = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  document.head.append(Object.assign(document.createElement("script"), {text: await new Response(source).text()}));
}

// Plotly reads tags and entities in a name, and templates in what it shows on hover.
const asText = text => text.replace(/[&<>%$]/g, sign => `&#${sign.charCodeAt(0)};`);

function tracesOf(line, axis, span) {
  const name = asText(line.name), style = {color: line.colour, dash: line.dash}, curve = line.curves[axis];
  if ("level" in line) {
    return [{name, x: span, y: [line.level, line.level], mode: "lines", line: style, hovertemplate: "%{y:.4~r}"}];
  }
  if (!curve) return [];
  const traces = [
    {
      x: [...curve.x, ...curve.x.slice().reverse()], y: [...curve.high, ...curve.low.slice().reverse()],
      mode: "none", fill: "toself", fillcolor: `${line.colour}20`, hoverinfo: "skip",
    },
    {
      name, x: curve.x, y: curve.y, mode: line.final ? "lines+markers" : "lines", line: style, marker: {size: 4},
      customdata: curve.low.map((low, index) => [low, curve.high[index]]),
      hovertemplate: "%{y:.4~r} (%{customdata[0]:.4~r} to %{customdata[1]:.4~r})",
    },
  ];
  if (line.final?.[axis]) {
    const marker = {symbol: "diamond", size: 10, color: line.colour, line: {color: "#fff", width: 1}};
    traces.push({name, x: [line.final[axis]], y: [line.final.y], marker, hovertemplate: "final score %{y:.4~r}"});
  }
  return traces;
}

let plotly;

async function draw(figure) {
  await (plotly ??= unpackPlotly());
  const chart = JSON.parse(figure.dataset.chart), chosen = new FormData(figure.querySelector("form"));
  const axis = chosen.get("axis"), lines = chosen.getAll("line").map(index => chart.lines[index]);
  const span = [0, Math.max(0, ...lines.flatMap(line => line.curves[axis]?.x ?? []))];
  const layout = {
    xaxis: {title: {text: axis}, rangemode: "tozero", hoverformat: ",.4~r", zeroline: false},
    yaxis: {title: {text: asText(chart.y)}, automargin: true, zeroline: false},
    margin: {l: 45, r: 10, t: 10, b: 40}, font: {family: "system-ui, sans-serif"}, showlegend: false,
    hovermode: "x unified", hoverlabel: {namelength: -1},
    dragmode: matchMedia("(hover: hover)").matches && "zoom",  // a finger must be able to scroll the page
  };
  const traces = lines.flatMap(line => tracesOf(line, axis, span));
  Plotly.react(figure.querySelector(".plot"), traces, layout, {displayModeBar: false, responsive: true});
}

for (const heading of document.querySelectorAll("th")) heading.addEventListener("click", () => sortBy(heading));

const filters = document.getElementById("filters");
if (filters) {
  filters.addEventListener("change", () => filter(filters));
  addEventListener("pageshow", () => filter(filters));  // a browser restores the choices on a reload
  for (const link of document.querySelectorAll("#summary a")) {
    link.addEventListener("click", () => { filters.reset(); filter(filters); });
  }
}

// A plot is drawn only as it comes into view, as a hundred would take many seconds.
addEventListener("DOMContentLoaded", () => {
  const watcher = new IntersectionObserver(entries => {
    for (const {target} of entries.filter(entry => entry.isIntersecting)) {
      watcher.unobserve(target);
      draw(target);
    }
  }, {rootMargin: "200px"});
  for (const figure of document.querySelectorAll("figure")) {
    watcher.observe(figure);
    figure.addEventListener("change", () => draw(figure));
  }
});

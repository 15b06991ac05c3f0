import { el } from "./dom.js";

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** The least round number that is no smaller than this. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

/** Draws [x, y] points into a figure, under a headline. The y axis starts at zero and reaches at least `least`. */
export function drawChart(figure, { value, caption, points, range, ends, least, label, note }) {
  const top = ceiling(Math.max(least, ...points.map(([, y]) => y)));
  const placed = points.map(([x, y]) => [(100 * (x - range[0])) / (range[1] - range[0] || 1), 100 - (100 * y) / top]);
  const canvas = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  canvas.append(svg("path", { class: "rule", d: "M0 0H100M0 50H100M0 100H100" }));
  if (placed.length > 1) {
    const line = `M${placed.join("L")}`;
    canvas.append(svg("path", { class: "area", d: `${line}V100H${placed[0][0]}Z` }), svg("path", { d: line }));
  }
  const labels = { high: label(top), low: "0", from: ends[0], to: ends[1], note };
  const spans = Object.entries(labels).flatMap(([place, text]) => (text ? el(`span.${place}`, text) : []));
  figure.querySelector(".plot").replaceChildren(canvas, ...spans);
  figure.querySelector("b").textContent = value;
  figure.querySelector("figcaption span").textContent = caption;
}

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

export function headline(figure, value, caption) {
  figure.querySelector("b").textContent = value;
  figure.querySelector("figcaption span").textContent = caption;
}

/** Draws [x, y] points, perhaps with a rival's and the outline of a `band`. The y axis runs from zero to at least `least`. */
export function drawChart(figure, { points, rival = [], band = [], range, ends, least, label, note }) {
  const top = ceiling(Math.max(least, ...[...points, ...rival, ...band].map(([, y]) => y)));
  const place = ([x, y]) => [(100 * (x - range[0])) / (range[1] - range[0] || 1), 100 - (100 * y) / top];
  const line = (points) => `M${points.map(place).join("L")}`;
  const canvas = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });
  canvas.append(svg("path", { class: "rule", d: "M0 0H100M0 50H100M0 100H100" }));
  if (rival.length > 1) canvas.append(svg("path", { class: "rival", d: line(rival) }));
  if (points.length > 1) {
    const area = band.length ? `${line(band)}Z` : `${line(points)}V100H${place(points[0])[0]}Z`;
    canvas.append(svg("path", { class: "area", d: area }), svg("path", { d: line(points) }));
  }
  const labels = { high: label(top), low: "0", from: ends[0], to: ends[1], remark: note };
  const spans = Object.entries(labels).flatMap(([place, text]) => (text ? el(`span.${place}`, text) : []));
  figure.querySelector(".plot").replaceChildren(canvas, ...spans);
}

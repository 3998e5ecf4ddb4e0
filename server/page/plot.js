// Draws the page's plots, as SVG.
import { show } from './dom.js';

const margin = { left: 52, right: 12, top: 8, bottom: 20 };

function shape(kind, attributes, text = '') {
  const node = document.createElementNS('http://www.w3.org/2000/svg', kind);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// A scale has its ticks, and gives a value's height from 0 to 1.
export function linear(largest) {
  const rough = Math.max(largest, 4) / 4;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  const steps = Math.ceil(Math.max(largest, 4) / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, i) => i * step), height: (value) => value / (steps * step) };
}

// Below 1 it is linear, so that it can show 0.
export function logarithmic(largest) {
  const decades = Math.ceil(Math.log10(Math.max(largest, 10)));
  return {
    ticks: [0, ...Array.from({ length: decades + 1 }, (_, i) => 10 ** i)],
    height: (value) => (value < 1 ? value : 1 + Math.log10(value)) / (decades + 1),
  };
}

// plot draws up to four series of one value a second, ending now. null is a gap.
// If they have nothing above 0, the figure's caption shows whyEmpty.
export function plot(figure, { series, scale: makeScale, label, whyEmpty }) {
  const [svg, caption] = figure.children;
  const largest = Math.max(0, ...series.flat());
  show(caption, largest === 0 && whyEmpty);
  const { width, height } = svg.getBoundingClientRect();
  const length = series[0].length;
  const span = [60, 120, 300].find((seconds) => length <= seconds + 1) ?? length;
  const scale = makeScale(largest);
  const x = (ago) => width - margin.right - (ago / span) * (width - margin.left - margin.right);
  const y = (value) => height - margin.bottom - scale.height(value) * (height - margin.top - margin.bottom);

  const parts = scale.ticks.flatMap((tick) => [
    shape('line', { x1: x(span), x2: x(0), y1: y(tick), y2: y(tick) }),
    shape('text', { x: margin.left - 8, y: y(tick) + 4, 'text-anchor': 'end' }, label(tick)),
  ]);
  for (let ago = 0; ago <= span; ago += span / 4) {
    parts.push(shape('text', { x: x(ago), y: height - 4, 'text-anchor': 'middle' }, ago ? `−${ago} s` : 'now'));
  }
  series.forEach((values, index) => {
    let line = '';
    let dots = '';
    values.forEach((value, i) => {
      if (value === null) return;
      const point = `${x(length - 1 - i).toFixed(1)} ${y(value).toFixed(1)}`;
      const starts = (values[i - 1] ?? null) === null;
      line += (starts ? 'M' : 'L') + point;
      if (starts && (values[i + 1] ?? null) === null) dots += `M${point}h0`;
    });
    const colour = ['first', 'second', 'third', 'fourth'][index];
    parts.push(shape('path', { class: colour, d: line }), shape('path', { class: `${colour} dots`, d: dots }));
  });
  svg.replaceChildren(...parts);
}

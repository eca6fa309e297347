const PANEL = { width: 320, left: 52, right: 28, top: 78, bottom: 268 };
const HEIGHT = 312;
/** In the order of the subjects: plain retry, the three models, and ours, which is drawn on top. */
const STROKES = [
  'stroke="#d55e00" stroke-width="2"',
  'stroke="#555" stroke-width="1.5" stroke-dasharray="2 3"',
  'stroke="#009e73" stroke-width="1.5" stroke-dasharray="6 3"',
  'stroke="#cc79a7" stroke-width="1.5"',
  'stroke="#0072b2" stroke-width="3" stroke-opacity="0.8"',
];

const steps = (count, point) => Array.from({ length: count + 1 }, (_, n) => point(n));
const text = (x, y, content, attributes = '') =>
  `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;
const line = (points, stroke) =>
  `<polyline fill="none" ${stroke} points="${points.map((p) => p.map((n) => n.toFixed(1))).join(' ')}"/>`;

const requestRate = ({ seconds }) => ({
  caption: 'Requests a second at the server',
  x: { max: seconds, unit: ' s' },
  y: { max: 4000, unit: '' },
  points: ({ requestTimes }) =>
    steps(seconds - 1, (second) => [
      second + 0.5,
      requestTimes.filter((time) => Math.floor(time / 1000) === second).length,
    ]),
});

const callsSucceeded = {
  caption: 'Calls that have succeeded',
  x: { max: 750, unit: ' ms' },
  y: { max: 100, unit: '%' },
  points: ({ calls }) =>
    steps(150, (n) => [
      n * 5,
      (100 * calls.filter(({ ok, end }) => ok && end <= n * 5).length) / calls.length,
    ]),
};

function drawPanel({ title, traffic: [phase], plot, runs }, index) {
  const { caption, x, y, points } = plot ?? (phase.atOnce ? callsSucceeded : requestRate(phase));
  const { width, left, right, top, bottom } = PANEL;
  const place = ([across, up]) => [
    left + (across / x.max) * (width - left - right),
    bottom - (up / y.max) * (bottom - top),
  ];
  const gridLines = steps(4, (n) => {
    const value = (y.max * n) / 4;
    const label = value.toLocaleString('en') + y.unit;
    return (
      line([place([0, value]), place([x.max, value])], 'stroke="#e2e2e2"') +
      text(left - 6, place([0, value])[1] + 4, label, 'text-anchor="end"')
    );
  });
  const ticks = steps(3, (n) => {
    const value = (x.max * n) / 3;
    return text(
      place([value, 0])[0].toFixed(1),
      bottom + 18,
      value + x.unit,
      'text-anchor="middle"',
    );
  });
  return [
    `<g transform="translate(${index * width})">`,
    text(12, top - 32, title, 'font-weight="bold"'),
    text(12, top - 16, caption, 'fill="#666"'),
    ...gridLines,
    ...ticks,
    ...runs.map((run, n) => line(points(run).map(place), STROKES[n])),
    '</g>',
  ];
}

export function drawChart(panels, models = 'gRPC, AWS and Finagle') {
  const width = panels.length * PANEL.width;
  const legend = panels[0].runs.map(({ name }, n) => {
    const x = 12 + n * 170;
    return (
      line(
        steps(1, (end) => [x + end * 26, 16]),
        STROKES[n],
      ) + text(x + 32, 20, name)
    );
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${HEIGHT}" font-family="sans-serif" font-size="12" fill="#222">`,
    `<rect width="${width}" height="${HEIGHT}" fill="#fff"/>`,
    ...legend,
    ...panels.flatMap(drawPanel),
    text(12, HEIGHT - 6, `Simulated time. ${models} are models.`, 'fill="#666"'),
    '</svg>\n',
  ].join('\n');
}

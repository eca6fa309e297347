const WIDTH = 760;
const BARS = { left: 190, width: 500 };
const ROW = 22;

/** Groups of `[name, value]` bars, each group on a scale of its own. */
export function drawChart(title, groups) {
  let y = 24;
  const parts = [`<text x="12" y="${y}" font-size="14" font-weight="bold">${title}</text>`];
  for (const [heading, bars] of groups) {
    const longest = Math.max(...bars.map(([, value]) => value));
    parts.push(
      `<text x="${BARS.left}" y="${(y += ROW + 10)}" font-weight="bold">${heading}</text>`,
    );
    for (const [name, value] of bars.toSorted((a, b) => a[1] - b[1])) {
      const width = Math.round((value / longest) * BARS.width);
      const fill = name.startsWith('ours') ? '#0072b2' : '#aaa';
      y += ROW;
      parts.push(
        `<text x="${BARS.left - 8}" y="${y}" text-anchor="end">${name}</text>`,
        `<rect x="${BARS.left}" y="${y - 12}" width="${width}" height="16" fill="${fill}"/>`,
        `<text x="${BARS.left + width + 6}" y="${y}">${Math.round(value).toLocaleString('en')}</text>`,
      );
    }
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + ROW}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
${parts.join('\n')}
</svg>\n`;
}

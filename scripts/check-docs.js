// Type-checks every `ts` example of the manual as a module of its own, and checks the links.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { tsc } from './tsc.js';

const EXAMPLES = '.cache/examples';
const pages = [...readdirSync('.'), ...readdirSync('docs').map((name) => `docs/${name}`)].filter(
  (name) => name.endsWith('.md'),
);
const read = (page) => readFileSync(page, 'utf8');

function anchorsOf(page) {
  const slug = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-');
  return Array.from(read(page).matchAll(/^#+ (.+)$/gm), ([, heading]) => slug(heading));
}

function checkLinks(page) {
  for (const [, path, anchor] of read(page).matchAll(/\]\(([^):#\s]*)(?:#([^)]+))?\)/g)) {
    const target = path ? join(dirname(page), path) : page;
    if (existsSync(target) && (!anchor || anchorsOf(target).includes(anchor))) continue;
    console.error(`${page}: the link to ${path}${anchor ? `#${anchor}` : ''} leads nowhere`);
    process.exitCode = 1;
  }
}

function extractExamples(page) {
  const text = read(page);
  for (const { 1: code, index } of text.matchAll(/^ *```(?:ts|typescript)\n(.*?)^ *```/gms)) {
    // Padded, so that an error's line number is the page's.
    const line = text.slice(0, index).split('\n').length;
    const name = `${page.replaceAll('/', '-')}-${line}.ts`;
    writeFileSync(join(EXAMPLES, name), `${'\n'.repeat(line)}${code}export {};\n`);
  }
}

rmSync(EXAMPLES, { recursive: true, force: true });
mkdirSync(EXAMPLES, { recursive: true });
pages.forEach(checkLinks);
pages.forEach(extractExamples);
const count = readdirSync(EXAMPLES).length;
const compilerOptions = {
  types: ['node', 'jest'],
  noUnusedLocals: false,
  noUnusedParameters: false,
  rootDir: '../..',
};
writeFileSync(
  join(EXAMPLES, 'tsconfig.json'),
  JSON.stringify({ extends: '../../tsconfig.json', compilerOptions, include: ['*.ts'] }),
);
tsc('-p', EXAMPLES, '--noEmit');
console.log(`${count} examples in ${pages.length} pages compile`);

// Type-checks every `ts` example of the manual as a module of its own, and checks the links, the
// manual's length, and that each recipe is the file that its test runs.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { tsc } from './tsc.js';

const EXAMPLES = '.cache/examples';
const EXAMPLE = /^ *```(?:ts|typescript)\n(.*?)^ *```/gms;
const RECIPES = { page: 'docs/recipes.md', folder: 'test/recipes' };
const pages = [...readdirSync('.'), ...readdirSync('docs').map((name) => `docs/${name}`)].filter(
  (name) => name.endsWith('.md'),
);
const read = (page) => readFileSync(page, 'utf8');

const slug = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, '')
    .replaceAll(' ', '-');

function fail(message) {
  console.error(message);
  process.exitCode = 1;
}

function anchorsOf(page) {
  return Array.from(read(page).matchAll(/^#+ (.+)$/gm), ([, heading]) => slug(heading));
}

function checkLinks(page) {
  for (const [, path, anchor] of read(page).matchAll(/\]\(([^):#\s]*)(?:#([^)]+))?\)/g)) {
    const target = path ? join(dirname(page), path) : page;
    if (existsSync(target) && (!anchor || anchorsOf(target).includes(anchor))) continue;
    fail(`${page}: the link to ${path}${anchor ? `#${anchor}` : ''} leads nowhere`);
  }
}

/** The code under "## An email" must be `an-email.ts`, and have a spec of that name. */
function checkRecipes({ page, folder }) {
  for (const section of read(page).split(/^## /m).slice(1)) {
    const [heading] = section.split('\n');
    const path = join(folder, slug(heading));
    const code = Array.from(section.matchAll(EXAMPLE), ([, block]) => block).join('');
    if (!existsSync(`${path}.ts`) || read(`${path}.ts`) !== code) {
      fail(`${page}: the code of "${heading}" must be the same as ${path}.ts`);
    }
    if (!existsSync(`${path}.spec.ts`) && !existsSync(`${path}.services.spec.ts`)) {
      fail(`${page}: "${heading}" has no test. Add ${path}.spec.ts`);
    }
  }
}

/** Counts as `wc -w` does, so code and the bars of tables count too. */
function checkLength(name, parts, limit) {
  const words = parts.flatMap((page) => read(page).match(/\S+/g) ?? []).length;
  if (words > limit) fail(`${name} has ${words} words, and may have ${limit}`);
}

function extractExamples(page) {
  const text = read(page);
  for (const { 1: code, index } of text.matchAll(EXAMPLE)) {
    // Padded, so that an error's line number is the page's.
    const line = text.slice(0, index).split('\n').length;
    const name = `${page.replaceAll('/', '-')}-${line}.ts`;
    writeFileSync(join(EXAMPLES, name), `${'\n'.repeat(line)}${code}export {};\n`);
  }
}

rmSync(EXAMPLES, { recursive: true, force: true });
mkdirSync(EXAMPLES, { recursive: true });
pages.forEach(checkLinks);
checkRecipes(RECIPES);
const manual = pages.filter((page) => page === 'README.md' || page.startsWith('docs/'));
checkLength('The manual (README.md and docs/*.md)', manual, 21_500);
checkLength('docs/guide.md', ['docs/guide.md'], 3000);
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

// Compares the built package's public types with docs/public-api.txt, or rewrites it with --write.
import { readFileSync, writeFileSync } from 'node:fs';
import ts from 'typescript';

const TRACKED = 'docs/public-api.txt';
const { name, exports } = JSON.parse(readFileSync('package.json', 'utf8'));
const entries = Object.entries(exports)
  .filter(([, files]) => files.import)
  .map(([path, files]) => [name + path.slice(1), files.import.replace(/\.js$/, '.d.ts')]);
const program = ts.createProgram(
  entries.map(([, file]) => file),
  { module: ts.ModuleKind.NodeNext, types: ['node'] },
);
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });
const printed = new Set();

const resolved = (symbol) =>
  symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
const isOurs = (node) =>
  !program.isSourceFileFromExternalLibrary(node.getSourceFile()) &&
  !program.isSourceFileDefaultLibrary(node.getSourceFile());

/** The declarations of `symbols`, and of our own types that they mention. */
function describe(symbols) {
  const texts = [];
  const collectMentions = (node) => {
    // Nest calls the constructors of services, so what those take is not public.
    if (ts.isConstructorDeclaration(node)) return;
    const mention = node.typeName ?? (ts.isExpressionWithTypeArguments(node) && node.expression);
    const symbol = mention && checker.getSymbolAtLocation(mention);
    if (symbol && !(symbol.flags & ts.SymbolFlags.TypeParameter)) symbols.push(symbol);
    ts.forEachChild(node, collectMentions);
  };
  for (const symbol of symbols) {
    for (const node of resolved(symbol).declarations?.filter(isOurs) ?? []) {
      if (printed.has(node)) continue;
      printed.add(node);
      texts.push(printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile()));
      collectMentions(node);
    }
  }
  return texts.map((text) =>
    text.replace(/^(export )?(declare )?/, '').replace(/^ *#?private.*\n/gm, ''),
  );
}

const api = entries
  .map(([entry, file]) => {
    const symbols = checker.getExportsOfModule(
      checker.getSymbolAtLocation(program.getSourceFile(file)),
    );
    const names = symbols.map((symbol) => `//   ${symbol.name}\n`).sort();
    return `// '${entry}' exports:\n${names.join('')}\n${describe(symbols)
      .sort((a, b) => (a < b ? -1 : 1))
      .join('\n')}\n`;
  })
  .join('\n');

if (process.argv.includes('--write')) writeFileSync(TRACKED, api);
else if (readFileSync(TRACKED, 'utf8') !== api) {
  console.error(
    `The public API differs from ${TRACKED}. If that is meant, run: npm run api -- --write`,
  );
  process.exitCode = 1;
}

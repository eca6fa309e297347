// The library uses `import()` only for optional peers. esbuild and webpack fail on one that is not
// installed, unless its import stands directly inside a `try`. A `try` in the source would not do: for
// CommonJS, tsc turns `import('pg')` into `Promise.resolve().then(() => require('pg'))`.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import ts from 'typescript';

/** Gives each lazy import in the built files a `try` of its own, which changes nothing at run time. */
export function markImportsOptional(directory) {
  const files = readdirSync(directory, { recursive: true }).filter((file) => file.endsWith('.js'));
  for (const file of files) {
    const path = join(directory, file);
    let code = readFileSync(path, 'utf8');
    const source = ts.createSourceFile(path, code, ts.ScriptTarget.Latest, true);
    // From the end, so that the earlier positions stay true.
    for (const call of lazyImportsIn(source).toReversed()) {
      code = code.slice(0, call.getStart()) + insideTry(call) + code.slice(call.getEnd());
    }
    writeFileSync(path, code);
  }
}

function lazyImportsIn(node) {
  if (ts.isCallExpression(node) && (isImport(node) || isLazyRequire(node))) return [node];
  return node.getChildren().flatMap(lazyImportsIn);
}

const isImport = (call) => call.expression.kind === ts.SyntaxKind.ImportKeyword;

const isLazyRequire = (call) =>
  call.expression.getText() === 'require' && ts.findAncestor(call, ts.isArrowFunction);

function insideTry(call) {
  // esbuild counts an `import()` only if the `try` awaits it.
  const [async, wait] = isImport(call) ? ['async ', 'await '] : ['', ''];
  return `(${async}() => { try { return ${wait}${call.getText()}; } catch (error) { throw error; } })()`;
}

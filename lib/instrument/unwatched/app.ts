import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { listLoadedFiles, nodeRequire } from '../internals.js';
import { ignoreErrors } from '../patch.js';

/** What shows which packages an app uses. To be installed shows nothing: any tool may have brought it. */
export class App {
  /** Those of its own package.json. A package that is loaded as ESM, or late, shows only here. */
  readonly dependencies: Record<string, string>;
  /** The paths of the CommonJS files that are loaded, one a line. */
  readonly loadedFiles: string;
  /** The text of the files that may be its bundle. */
  readonly scripts: string;

  constructor() {
    const { resolve } = nodeRequire();
    // `node dist/main` names no extension. A test runner or a process manager is not the app.
    const started = ignoreErrors(() => resolve(process.argv[1]));
    const main = started?.includes('node_modules') ? undefined : started;
    this.dependencies =
      (main ? dependenciesFrom(dirname(main)) : undefined) ?? dependenciesFrom(process.cwd()) ?? {};
    this.loadedFiles = listLoadedFiles().join('\n');
    this.scripts = [...new Set([main, ignoreErrors(thisFile)])].map(textOf).join('\n');
  }

  has(name: string): boolean {
    return name in this.dependencies || this.loadedFiles.includes(`/node_modules/${name}/`);
  }
}

/** Of the nearest package.json that has any: one in `dist/` may only set the module type. */
function dependenciesFrom(directory: string): Record<string, string> | undefined {
  const text = textOf(join(directory, 'package.json'));
  const manifest = ignoreErrors(() => JSON.parse(text) as Partial<Pick<App, 'dependencies'>>);
  const parent = dirname(directory);
  return manifest?.dependencies ?? (parent === directory ? undefined : dependenciesFrom(parent));
}

function textOf(path: string | undefined): string {
  return (path && ignoreErrors(() => readFileSync(path, 'latin1'))) ?? '';
}

/** On AWS Lambda the bundle is not the main script. Bundlers rewrite `__filename`, but not a stack frame. */
function thisFile(): string {
  // oxlint-disable-next-line typescript/unbound-method -- it is only put back
  const { prepareStackTrace } = Error;
  try {
    Error.prepareStackTrace = (_, [frame]) => frame.getFileName();
    const name = new Error().stack!;
    return name.startsWith('file:') ? fileURLToPath(name) : name;
  } finally {
    Error.prepareStackTrace = prepareStackTrace;
  }
}

import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';

const COMMAND_LIMIT_MS = 600_000;
// `npm run` tells its children where this checkout is.
const OWN_NPM_VARIABLES = /^npm_(package_|lifecycle_|config_local_prefix)/;

/** A folder in which commands run, under the given Node. */
export class Project {
  constructor(directory, node = process.execPath) {
    this.directory = directory;
    this.node = node;
    mkdirSync(directory, { recursive: true });
  }

  path(...parts) {
    return join(this.directory, ...parts);
  }

  read(file) {
    return readFileSync(this.path(file), 'utf8');
  }

  write(file, content) {
    writeFileSync(this.path(file), typeof content === 'string' ? content : JSON.stringify(content));
  }

  copyFixture(name) {
    cpSync(new URL(name, import.meta.url), this.directory, { recursive: true });
  }

  /** With the machine's own Node, for which its npm was made. */
  install(...packages) {
    const flags = ['--no-audit', '--no-fund', '--prefer-offline', '--loglevel=error'];
    return new Project(this.directory).run('npm', 'install', ...flags, ...packages);
  }

  /** Resolves to the standard output. The project's own tools are on the path. */
  run(command, ...args) {
    const inherited = Object.entries(process.env).filter(([name]) => !OWN_NPM_VARIABLES.test(name));
    const PATH = [dirname(this.node), this.path('node_modules/.bin'), process.env.PATH].join(
      delimiter,
    );
    const env = { ...Object.fromEntries(inherited), PATH };
    const options = { cwd: this.directory, env, timeout: COMMAND_LIMIT_MS };
    return new Promise((resolve, reject) => {
      execFile(command, args, options, (error, stdout) => {
        if (error) reject(new Error(`${error.message}\n${stdout}`));
        else resolve(stdout);
      });
    });
  }
}

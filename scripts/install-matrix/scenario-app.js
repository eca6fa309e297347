import { build } from 'esbuild';
import { BUNDLERS } from './bundlers.js';
import { Project } from './project.js';

/** An app in plain JavaScript, which runs the tests in scenarios/ on both of our builds. */
export class ScenarioApp {
  #bundles = 0;

  constructor(project, { sources, tools }) {
    this.project = project;
    this.tarball = sources.tarball;
    this.tools = tools;
  }

  /** As a user would: the app has its packages, and then adds ours. */
  async create(nest, packages = {}) {
    const required = { '@nestjs/common': nest, '@nestjs/core': nest, 'reflect-metadata': '0.2' };
    this.project.copyFixture('scenarios');
    this.project.write('package.json', {
      private: true,
      dependencies: { ...required, rxjs: '7', ...packages },
    });
    await this.project.install();
    await this.project.install(this.tarball);
  }

  /** The scenarios import the members of `given` from './given.mjs'. */
  async run(scenarios, given = {}) {
    for (const entry of await this.#entries(scenarios, given)) await test(this.project, entry);
  }

  /** Also as bundles, each in a folder from which no node_modules can be reached. */
  async runAndBundle(scenarios, given = {}) {
    for (const entry of await this.#entries(scenarios, given)) {
      await test(this.project, entry);
      for (const [name, bundle] of Object.entries(BUNDLERS)) {
        const away = new Project(`${this.project.directory}-${name}-${++this.#bundles}`);
        await bundle(entry, away.directory, this.tools);
        await test(away, away.path('main.js'));
      }
    }
  }

  /** The same program twice: one imports our package, the other requires it. */
  async #entries(scenarios, given) {
    const { project } = this;
    const values = Object.entries(given).map(
      ([name, value]) => `export const ${name} = ${JSON.stringify(value)};`,
    );
    project.write('given.mjs', values.join('\n'));
    project.write('main.mjs', scenarios.map((name) => `import './${name}.mjs';`).join('\n'));
    const [esm, cjs] = [project.path('main.mjs'), project.path('main.cjs')];
    await build({
      entryPoints: [esm],
      outfile: cjs,
      bundle: true,
      packages: 'external',
      platform: 'node',
    });
    return [esm, cjs];
  }
}

const test = (project, file) => project.run('node', '--test-reporter=spec', file);

import { createRequire } from 'node:module';
import { promisify } from 'node:util';
import { build } from 'esbuild';

// What Nest alone needs left out. Only Nest's own imports are excused, so that ours must hold up.
const NEST_OPTIONAL = /^(@nestjs\/(microservices|websockets|platform-express)|class-)/;
const IN_NEST = /node_modules[\\/]@nestjs[\\/]/;

/** Each writes `main.js`, a CommonJS bundle of `entry`, into `directory`. */
export const BUNDLERS = {
  async esbuild(entry, directory) {
    const setup = (plugin) =>
      plugin.onResolve({ filter: NEST_OPTIONAL }, ({ importer }) =>
        IN_NEST.test(importer) ? { external: true } : undefined,
      );
    await build({
      entryPoints: { main: entry },
      outdir: directory,
      bundle: true,
      platform: 'node',
      logLevel: 'silent',
      plugins: [{ name: 'nest-optional', setup }],
    });
  },

  async webpack(entry, directory, tools) {
    const webpack = createRequire(import.meta.url)(await tools.install('webpack', 5));
    const checkResource = (request, from) => NEST_OPTIONAL.test(request) && IN_NEST.test(from);
    const stats = await promisify(webpack)({
      entry,
      output: { path: directory },
      target: 'node',
      mode: 'production',
      optimization: { minimize: false },
      externals: [],
      plugins: [new webpack.IgnorePlugin({ checkResource })],
    });
    if (stats.hasErrors()) throw new Error(stats.toString('errors-only'));
  },
};

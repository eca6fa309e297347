// The apps that the tarball is installed into. docs/compatibility.md sums them up.
import { LEAST } from './least-versions.js';

const USUAL = { platform: 'Express', installer: 'npm', from: 'tarball', peers: 'newest' };

export const CELLS = [
  { nest: 12, format: 'ESM', node: 20, compiler: 'tsc', runner: 'jest', from: 'git' },
  { nest: 10, format: 'CommonJS', node: 20, compiler: 'tsc', runner: 'jest', peers: 'least' },
  { nest: 10, format: 'CommonJS', node: 22, compiler: 'tsc', runner: 'jest', platform: 'Fastify' },
  { nest: 11, format: 'CommonJS', node: 22, compiler: 'SWC', runner: 'jest' },
  { nest: 11, format: 'ESM', node: 24, compiler: 'tsc', runner: 'vitest', platform: 'Fastify' },
  { nest: 12, format: 'ESM', node: 26, compiler: 'SWC', runner: 'vitest' },
  { nest: 12, format: 'CommonJS', node: 22, compiler: 'tsc', runner: 'vitest', installer: 'pnpm' },
].map((cell) => ({ ...USUAL, ...cell }));

export const nameOf = (cell) =>
  `Nest ${cell.nest}, ${cell.platform}, ${cell.format}, Node ${cell.node}, ${cell.compiler}, ` +
  `${cell.runner}, ${cell.installer}, ${cell.from}, ${cell.peers} peers`;

export function dependenciesOf(cell) {
  const { nest, node, compiler, runner } = cell;
  const jestTransform = compiler === 'SWC' ? { '@swc/jest': '0.2' } : { 'ts-jest': '29' };
  return {
    ...peersOf(cell),
    typescript: nest === 12 ? '~6.0' : '5',
    '@types/node': String(node),
    ...(compiler === 'SWC' && { '@swc/core': '1', '@swc/cli': '0.8' }),
    ...(runner === 'jest'
      ? { jest: nest === 10 ? '29' : '30', ...jestTransform }
      : { vitest: '5', vite: '8', '@swc/core': '1', 'unplugin-swc': '2' }),
  };
}

function peersOf({ nest, platform, peers }) {
  const adapter = `platform-${platform.toLowerCase()}`;
  const nestPackages = ['common', 'core', adapter, 'testing', 'microservices', 'terminus'];
  const nestVersion = peers === 'least' ? LEAST['@nestjs/core'] : String(nest);
  const newest = {
    ...Object.fromEntries(nestPackages.map((name) => [`@nestjs/${name}`, nestVersion])),
    'reflect-metadata': '0.2',
    rxjs: '7',
    'prom-client': '15',
    '@opentelemetry/api': '1',
  };
  if (peers === 'newest') return newest;
  return Object.fromEntries(
    Object.entries(newest).map(([name, version]) => [name, LEAST[name] ?? version]),
  );
}

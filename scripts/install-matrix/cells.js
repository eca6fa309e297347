// The apps that the tarball is installed into. docs/compatibility.md lists the same ones.

const NEWEST_PEERS = { 'reflect-metadata': '0.2', 'prom-client': '15', '@opentelemetry/api': '1' };
const OLDEST_PEERS = {
  'reflect-metadata': '0.1',
  'prom-client': '14',
  '@opentelemetry/api': '1.4',
};

export const CELLS = [
  { nest: 12, format: 'ESM', node: 20, compiler: 'tsc', runner: 'jest', from: 'git' },
  { nest: 10, format: 'CommonJS', node: 20, compiler: 'tsc', runner: 'jest', from: 'tarball' },
  { nest: 11, format: 'CommonJS', node: 22, compiler: 'SWC', runner: 'jest', from: 'tarball' },
  { nest: 11, format: 'ESM', node: 24, compiler: 'tsc', runner: 'vitest', from: 'tarball' },
  { nest: 12, format: 'ESM', node: 24, compiler: 'SWC', runner: 'vitest', from: 'tarball' },
  { nest: 12, format: 'CommonJS', node: 22, compiler: 'tsc', runner: 'vitest', from: 'tarball' },
];

export const nameOf = ({ nest, format, node, compiler, runner, from }) =>
  `Nest ${nest}, ${format}, Node ${node}, ${compiler}, ${runner}, ${from}`;

export function dependenciesOf({ nest, node, compiler, runner }) {
  const nestPackages = ['common', 'core', 'platform-express', 'testing', 'terminus'];
  const jestTransform = compiler === 'SWC' ? { '@swc/jest': '0.2' } : { 'ts-jest': '29' };
  return {
    ...Object.fromEntries(nestPackages.map((name) => [`@nestjs/${name}`, String(nest)])),
    ...(nest === 10 ? OLDEST_PEERS : NEWEST_PEERS),
    rxjs: '7',
    typescript: nest === 12 ? '~6.0' : '5',
    '@types/node': String(node),
    ...(compiler === 'SWC' && { '@swc/core': '1', '@swc/cli': '0.8' }),
    ...(runner === 'jest'
      ? { jest: nest === 10 ? '29' : '30', ...jestTransform }
      : { vitest: '5', '@swc/core': '1', 'unplugin-swc': '2' }),
  };
}

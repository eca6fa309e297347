const shared = {
  testEnvironment: '<rootDir>/test/support/environment.js',
  roots: ['<rootDir>/lib', '<rootDir>/test'],
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true }] },
  moduleNameMapper: {
    '^nestjs-retryable$': '<rootDir>/lib/index.ts',
    '^nestjs-retryable/(.+)$': '<rootDir>/lib/$1/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  setupFiles: ['reflect-metadata'],
};

const BROKER_SPECS = '**/*.brokers.spec.ts';

/** The specs that lean on Nest's internals, with Nest's packages taken from `test/older-nest/<major>`. */
const onOlderNest = (major) => ({
  ...shared,
  displayName: `nest${major}`,
  testMatch: [BROKER_SPECS, '**/http-server/{request-context,routes}.spec.ts'],
  moduleNameMapper: {
    ...shared.moduleNameMapper,
    '^@nestjs/((?:common|core|microservices|testing|platform-express|platform-fastify)(?:/.*)?)$': `<rootDir>/test/older-nest/${major}/node_modules/@nestjs/$1`,
  },
  globals: { NEST_MAJOR: major },
});

export default {
  maxWorkers: '100%',
  testTimeout: 30_000,
  projects: [
    {
      ...shared,
      displayName: 'standalone',
      testMatch: ['**/*.spec.ts', '!**/*.{services,brokers}.spec.ts'],
    },
    { ...shared, displayName: 'services', testMatch: ['**/*.services.spec.ts'] },
    {
      ...shared,
      // The same name, so that `npm run test:services` runs these specs on both majors of BullMQ.
      displayName: { name: 'services', color: 'magenta' },
      testMatch: ['**/test/deferred/{contract,outages,stalls,bursts}.services.spec.ts'],
      moduleNameMapper: { ...shared.moduleNameMapper, '^bullmq(/.*)?$': 'bullmq5$1' },
    },
    { ...shared, displayName: 'nest12', testMatch: [BROKER_SPECS], globals: { NEST_MAJOR: 12 } },
    onOlderNest(11),
    onOlderNest(10),
  ],
};

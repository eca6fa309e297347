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

export default {
  maxWorkers: '100%',
  testTimeout: 30_000,
  projects: [
    { ...shared, displayName: 'standalone', testMatch: ['**/*.spec.ts', '!**/*.services.spec.ts'] },
    { ...shared, displayName: 'services', testMatch: ['**/*.services.spec.ts'] },
    {
      ...shared,
      // The same name, so that `npm run test:services` runs these specs on both majors of BullMQ.
      displayName: { name: 'services', color: 'magenta' },
      testMatch: ['**/test/deferred/{contract,outages,stalls,bursts}.services.spec.ts'],
      moduleNameMapper: { ...shared.moduleNameMapper, '^bullmq(/.*)?$': 'bullmq5$1' },
    },
  ],
};

import type { App } from './app.js';

export interface KnownDriver {
  /** Its instrument's name if it has one, and else its package's. */
  readonly name: string;
  /**
   * Words of its own source, which show it in a bundle. A `|` breaks them up here, since this file
   * is in the bundle too. A native addon needs none: it cannot be bundled.
   */
  readonly mark?: string;
  /** Whether the app has it outside a bundle, if its name does not tell. */
  readonly isIn?: (app: App) => boolean;
  /** What the app has in its place, which is watched. */
  readonly unless?: (app: App) => boolean;
}

export const KNOWN_DRIVERS: readonly KnownDriver[] = [
  // These have instruments, which cannot reach into a bundle.
  { name: 'pg', mark: 'Client was passed a null or undefined |query' },
  { name: 'mysql2', mark: 'Bind parameters must not contain |undefined' },
  { name: 'mongodb', mark: 'Cannot call abortTransaction |twice' },
  { name: 'ioredis', mark: 'All the keys in a pipeline command |should' },
  { name: 'node-redis', mark: 'Socket already |opened' },
  { name: 'bullmq', mark: 'Queue name must be |provided' },

  { name: 'postgres', mark: 'Query not called as a tagged |template' },
  { name: 'pg-native' },
  { name: 'mariadb', mark: 'Cannot execute new commands: connection |closed' },
  { name: 'mysql', mark: 'Connection acquired from wrong |pool' },
  { name: 'better-sqlite3' },
  { name: 'sqlite3' },
  { name: '@libsql/client' },
  { name: 'tedious', mark: 'Port and instanceName are mutually |exclusive', isIn: hasTedious },
  { name: 'oracledb' },
  { name: 'cassandra-driver' },
  { name: 'neo4j-driver' },
  { name: 'ioredis 4', isIn: (app) => app.loadedFiles.includes('/ioredis/built/redis/index.js') },
  {
    name: 'node-redis 3',
    isIn: (app) => app.loadedFiles.includes('/redis/lib/individualCommands.js'),
  },
  { name: 'iovalkey' },
  { name: '@valkey/valkey-glide' },
  { name: 'bull', mark: 'Cannot set Float as |concurrency' },
  {
    name: "Prisma's engine",
    mark: 'PRISMA_QUERY_ENGINE_|LIBRARY',
    isIn: hasPrismaEngine,
    unless: hasPrismaAdapter,
  },
];

function hasTedious(app: App): boolean {
  return app.has('tedious') || app.has('mssql');
}

/** From Prisma 7 on there is no engine, and every query goes through a driver. */
function hasPrismaEngine({ dependencies, loadedFiles }: App): boolean {
  const isOld = /^[~^=]?[2-6]\b/.test(dependencies['@prisma/client'] ?? '');
  return isOld || /\/@prisma\/client\/runtime\/(?:library|binary)\.js/.test(loadedFiles);
}

function hasPrismaAdapter({ dependencies, loadedFiles, scripts }: App): boolean {
  const names = [Object.keys(dependencies).join(), loadedFiles, scripts];
  return names.some((text) => /@prisma\/adapter-(?:pg|mariadb|neon|planetscale)/.test(text));
}

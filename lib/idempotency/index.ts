export { IdempotencyError } from './idempotency.error.js';
export type { IdempotencyErrorReason } from './idempotency.error.js';
export { IdempotencyModule } from './idempotency.module.js';
export type {
  IdempotencyModuleAsyncOptions,
  IdempotencyModuleOptions,
  IdempotencyOptionsFactory,
} from './idempotency.options.js';
export { Idempotent } from './idempotent.decorator.js';
export type { IdempotentMethodOptions, IdempotentRouteOptions } from './idempotent.decorator.js';
export type { IdempotencyStore } from './stores/idempotency-store.js';
export { MemoryIdempotencyStore } from './stores/memory.store.js';
export type { MemoryIdempotencyStoreOptions } from './stores/memory.store.js';
export { PostgresIdempotencyStore } from './stores/postgres.store.js';
export type { PostgresIdempotencyStoreOptions } from './stores/postgres.store.js';
export { RedisIdempotencyStore } from './stores/redis.store.js';
export type { RedisIdempotencyStoreOptions } from './stores/redis.store.js';

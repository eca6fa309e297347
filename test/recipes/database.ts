import { DataSource, EntitySchema, type EntitySchemaOptions } from 'typeorm';
import { startFaultyProxy } from '../support/faulty-proxy.js';
import { startPostgres } from '../support/postgres-server.js';

/** PostgreSQL behind a faulty proxy, and what `TypeOrmModule` would provide for these entities. */
export async function startDatabase(...entities: EntitySchemaOptions<any>[]) {
  const server = await startPostgres();
  const proxy = await startFaultyProxy(server);
  const db = await new DataSource({
    type: 'postgres',
    url: proxy.url,
    entities: entities.map((entity) => new EntitySchema(entity)),
    synchronize: true,
  }).initialize();
  return {
    db,
    proxy,
    server,
    module: {
      module: class DatabaseModule {},
      global: true,
      providers: [{ provide: DataSource, useValue: db }],
      exports: [DataSource],
    },
    async stop() {
      await db.destroy();
      await proxy.close();
      await server.stop();
    },
  };
}

export type Database = Awaited<ReturnType<typeof startDatabase>>;

import { bullmq } from './bullmq/bullmq.js';
import { express } from './express/express.js';
import { fastify } from './fastify/fastify.js';
import { globalFetch } from './fetch/fetch.js';
import { grpcClients } from './grpc/grpc-client.js';
import type { Instrument } from './instrument.js';
import { ioredis } from './ioredis/ioredis.js';
import { messageClients } from './microservices/message-client.js';
import { microserviceServers } from './microservices/servers.js';
import { mikroOrm } from './mikro-orm/mikro-orm.js';
import { mongodb } from './mongodb/mongodb.js';
import { mysql2 } from './mysql2/mysql2.js';
import { moduleOrder } from './nest-core/module-order.js';
import { routes } from './nest-core/routes.js';
import { scopedFactories } from './nest-core/scoped-factories.js';
import { nodeHttp } from './node-http/node-http.js';
import { nodeHttp2 } from './node-http2/node-http2.js';
import { nodeModule } from './node-module/node-module.js';
import { nodeRedis } from './node-redis/node-redis.js';
import { nodemailer } from './nodemailer/nodemailer.js';
import { pg } from './pg/pg.js';
import { prisma } from './prisma/prisma.js';
import { nodeStreams } from './streams/streams.js';
import { undici } from './undici/undici.js';

/** Each is named as Nest's adapter names its platform. */
export const HTTP_SERVERS = [express, fastify];

export const INSTRUMENTS: readonly Instrument<unknown>[] = [
  undici,
  globalFetch,
  nodeHttp,
  nodeHttp2,
  nodeStreams,
  nodeModule,
  grpcClients,
  messageClients,
  pg,
  mysql2,
  prisma,
  mikroOrm,
  mongodb,
  ioredis,
  nodeRedis,
  bullmq,
  nodemailer,
  microserviceServers,
  ...HTTP_SERVERS,
  routes,
  scopedFactories,
  moduleOrder,
];

import { DeferredRetryService } from 'nestjs-retryable/deferred';
import { Pool } from 'pg';
import { startService } from '../stage/service.js';
import { announce } from '../stage/subprocess.js';
import { PaymentsModule } from './payments.module.js';

const [databaseUrl, ordersUrl] = process.argv.slice(2);
const { app, url } = await startService('payments', PaymentsModule.using(databaseUrl, ordersUrl));
// PGlite has one session, so the queue could not set itself up while a payment's transaction is open.
await app.get(DeferredRetryService).counts();
await app.get(Pool).query('CREATE TABLE IF NOT EXISTS public.payments (order_id text PRIMARY KEY)');
announce(url);

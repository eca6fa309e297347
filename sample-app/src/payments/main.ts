import { startService } from '../stage/service.js';
import { announce } from '../stage/subprocess.js';
import { PaymentsModule } from './payments.module.js';

const [databaseUrl, ordersUrl] = process.argv.slice(2);
const { url } = await startService('payments', PaymentsModule.using(databaseUrl, ordersUrl));
announce(url);

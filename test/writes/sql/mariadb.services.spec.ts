import { MYSQL_CLIENTS } from './clients.js';
import { keepsTheContract } from './contract.js';
import { useDatabase } from './database.js';
import { keepsTheRules } from './rules.js';

const database = useDatabase('mysql');

describe.each(Object.entries(MYSQL_CLIENTS))('%s on MariaDB', (_, connect) =>
  keepsTheContract(database, connect),
);

describe('whatever the client', () => keepsTheRules(database));

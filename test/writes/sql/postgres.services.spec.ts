import { jest } from '@jest/globals';
import { POSTGRES_CLIENTS } from './clients.js';
import { keepsTheContract } from './contract.js';
import { useDatabase } from './database.js';
import { keepsTheRules } from './rules.js';

const database = useDatabase('postgres');

// Sequelize warns of each transaction that loses its connection.
jest.spyOn(console, 'warn').mockImplementation(() => {});

describe.each(Object.entries(POSTGRES_CLIENTS))('%s on PostgreSQL', (_, connect) =>
  keepsTheContract(database, connect),
);

describe('whatever the client', () => keepsTheRules(database));

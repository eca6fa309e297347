import { brokerContract, expiryContract, type Records } from './broker-contract.js';
import { kafka } from './broker-wires.js';

const records: Records = {
  // One key, and so one partition, which keeps the order.
  make: (value, headers) => ({ key: 'one', value, headers }),
  within: (record) => record.headers,
  received: (context) => context.getMessage().headers,
};

brokerContract(kafka, records, true);
expiryContract(kafka, records);

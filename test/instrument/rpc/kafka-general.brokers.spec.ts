import { generalContracts } from './broker-contract.js';
import { kafka } from './broker-wires.js';

// A file of its own, to run beside the others: each test waits three seconds for the mock's groups.
generalContracts(kafka);

import { PARTS } from './parts.js';

const [part, row] = process.argv.slice(2);
process.send(await PARTS[part].rows[row](), () => process.exit());

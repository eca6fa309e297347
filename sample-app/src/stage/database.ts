import { PGlite } from '@electric-sql/pglite';
import { PGLiteSocketServer } from '@electric-sql/pglite-socket';
import { announce } from './subprocess.js';

// An embedded PostgreSQL, so that the sample needs nothing installed. It is not for production.
const db = await PGlite.create();
const server = new PGLiteSocketServer({ db, host: '127.0.0.1', port: 0, maxConnections: 100 });
await server.start();
announce(`postgres://postgres@${server.getServerConn()}/postgres`);

import { request } from 'node:http';

/** Gives the status. A service listens on a socket file, as a port could be taken while it is down. */
export function post(socketPath: string, path: string, key?: string): Promise<number> {
  const headers = key ? { 'Idempotency-Key': key } : {};
  return new Promise((resolve, reject) => {
    request({ socketPath, path, method: 'POST', headers }, (response) => {
      response.resume();
      resolve(response.statusCode!);
    })
      .on('error', reject)
      .end();
  });
}

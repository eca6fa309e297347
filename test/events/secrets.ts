export const SECRET = 'hunter2';

/** An HTTP client's error, with the secret wherever such errors keep one. */
export function secretError() {
  const url = `https://bob:${SECRET}@shop.example/prices?token=${SECRET}`;
  return Object.assign(new Error(`GET ${url} failed`), {
    code: `GET ${url}`,
    config: { url, method: 'get', headers: { authorization: SECRET } },
    response: { status: 503, headers: { 'set-cookie': SECRET }, data: SECRET },
  });
}

import type { IncomingHttpHeaders } from 'node:http';

/** What Express's and Fastify's requests have in common, and what Nest and multer add. */
export interface HttpRequest {
  method: string;
  url: string;
  originalUrl?: string;
  headers: IncomingHttpHeaders;
  body?: unknown;
  /** What `@HostParam()` reads. */
  hosts?: Record<string, string>;
  file?: unknown;
  files?: unknown;
}

/** What must be equal for a request to be a duplicate. */
export function inputOf(request: HttpRequest): unknown {
  const { method, originalUrl, url, body, hosts = {}, file, files } = request;
  const uploads = [file, files]
    .filter((found) => typeof found === 'object' && found !== null)
    .flatMap((found) => ('fieldname' in found ? [found] : Object.values(found).flat()))
    .map(withoutLocation);
  return [method, originalUrl ?? url, body, uploads, ...Object.values(hosts)];
}

/** A file that multer saved has a new name and path each time. */
function withoutLocation(upload: Record<string, unknown>): unknown {
  return [upload.fieldname, upload.originalname, upload.mimetype, upload.size, upload.buffer];
}

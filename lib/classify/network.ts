import { anyOf, kindTable } from './tables.js';
import type { Kind } from './verdict.js';

/** OpenSSL's verification results as Node names them, and Node's own check of the host name. */
const CERTIFICATE_FAULT = anyOf(
  /^(?:CERT_|CRL_|ERROR_IN_(?:CERT|CRL)_|ERR_TLS_CERT_ALTNAME_)/,
  /^UNABLE_TO_(?:GET_ISSUER|GET_CRL|VERIFY_LEAF|DECRYPT_CERT|DECRYPT_CRL|DECODE_ISSUER)/,
  /^(?:DEPTH_ZERO_SELF_SIGNED_CERT|SELF_SIGNED_CERT_IN_CHAIN|HOSTNAME_MISMATCH)$/,
  /^(?:INVALID_CA|INVALID_PURPOSE|PATH_LENGTH_EXCEEDED)$/,
);

/** The two ends cannot agree on TLS. */
const HANDSHAKE_MISMATCH = anyOf(
  /wrong.version.number|packet.length.too.long|unsupported.protocol|no.protocols.available/,
  /alert.(?:handshake.failure|protocol.version|no.application.protocol)|unrecognized.name/,
  /alert.(?:unknown.ca|bad.certificate|certificate.(?:required|expired|unknown|revoked))/,
);

const CODES = kindTable({
  transient: `
    ECONNREFUSED ECONNRESET ECONNABORTED EPIPE ETIMEDOUT ESOCKETTIMEDOUT EHOSTUNREACH EHOSTDOWN
    ENETUNREACH ENETDOWN ENETRESET EADDRNOTAVAIL EADDRINUSE EAGAIN EBUSY EMFILE ENFILE ENOBUFS
    ENOTFOUND EAI_AGAIN ENODATA ESERVFAIL EREFUSED ETIMEOUT
    ERR_SOCKET_CONNECTION_TIMEOUT ERR_SOCKET_TIMEOUT ERR_SOCKET_CLOSED ERR_STREAM_PREMATURE_CLOSE
    ERR_SOCKET_CLOSED_BEFORE_CONNECTION ERR_TLS_HANDSHAKE_TIMEOUT
    ERR_SSL_DECRYPTION_FAILED_OR_BAD_RECORD_MAC ERR_SSL_SSLV3_ALERT_BAD_RECORD_MAC
    ERR_HTTP2_GOAWAY_SESSION ERR_HTTP2_STREAM_ERROR ERR_HTTP2_SESSION_ERROR
    UND_ERR_SOCKET UND_ERR_CONNECT_TIMEOUT UND_ERR_HEADERS_TIMEOUT UND_ERR_BODY_TIMEOUT
    UND_ERR_RES_CONTENT_LENGTH_MISMATCH ERR_HTTP_CONTENT_LENGTH_MISMATCH ERR_NETWORK
    Z_BUF_ERROR Z_DATA_ERROR`,
  permanent: `
    ERR_INVALID_URL ERR_INVALID_PROTOCOL ERR_UNSUPPORTED_PROTOCOL ERR_BAD_OPTION ERR_BAD_OPTION_VALUE
    ERR_FR_TOO_MANY_REDIRECTS ERR_TOO_MANY_REDIRECTS ERR_FR_MAX_BODY_LENGTH_EXCEEDED EBADNAME
    UND_ERR_INVALID_ARG UND_ERR_NOT_SUPPORTED UND_ERR_REQ_CONTENT_LENGTH_MISMATCH
    UND_ERR_HEADERS_OVERFLOW HPE_HEADER_OVERFLOW UND_ERR_RES_EXCEEDED_MAX_SIZE`,
});

/** Broken HTTP framing, and Brotli's and Zstandard's words for a damaged stream. */
const CORRUPTED = /^(?:HPE_|ERR__ERROR_FORMAT_|ZSTD_error_)/;

/** Sockets, DNS, TLS and the transfer of a body. */
export function networkKind(code: string, message: string): Kind | undefined {
  if (code === '') return undefined;
  const listed = CODES.get(code);
  if (listed !== undefined) return listed;
  if (isHandshakeFault(code, message)) return 'permanent';
  return CORRUPTED.test(code) ? 'transient' : undefined;
}

/** The TLS handshake ended in a refusal by either side. */
export function isHandshakeFault(code: string, message: string): boolean {
  // OpenSSL's reason is in the code, unless it surfaced during a write.
  if (code === 'EPROTO') return HANDSHAKE_MISMATCH.test(message);
  if (code.startsWith('ERR_SSL_')) return HANDSHAKE_MISMATCH.test(code.toLowerCase());
  return CERTIFICATE_FAULT.test(code);
}

import { textField } from '../field.js';
import { anyOf, type Row } from '../row.js';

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

/** OpenSSL's reason is in the code, unless it surfaced during a write. */
function isHandshakeMismatch(error: unknown): boolean {
  const code = textField(error, 'code');
  return HANDSHAKE_MISMATCH.test(
    code === 'EPROTO' ? textField(error, 'message') : code.toLowerCase(),
  );
}

/** Node's own errors, which any client can meet: sockets, DNS, TLS and the transfer of a body. */
export const NETWORK_ERRORS: Row[] = [
  {
    // A missing name is transient too, since a service's name can vanish during a deployment.
    code: 'ECONNREFUSED ENOTFOUND EAI_AGAIN ERR_SOCKET_CONNECTION_TIMEOUT ERR_TLS_HANDSHAKE_TIMEOUT',
    message: /^Client network socket disconnected before secure TLS/,
    kind: 'transient',
    unsent: true,
  },
  {
    code: `
      ECONNRESET ECONNABORTED EPIPE ETIMEDOUT ESOCKETTIMEDOUT EHOSTUNREACH EHOSTDOWN
      ENETUNREACH ENETDOWN ENETRESET EADDRNOTAVAIL EADDRINUSE EAGAIN EBUSY EMFILE ENFILE ENOBUFS
      ENODATA ESERVFAIL EREFUSED ETIMEOUT
      ERR_SOCKET_TIMEOUT ERR_SOCKET_CLOSED ERR_SOCKET_CLOSED_BEFORE_CONNECTION
      ERR_SSL_DECRYPTION_FAILED_OR_BAD_RECORD_MAC ERR_SSL_SSLV3_ALERT_BAD_RECORD_MAC
      ERR_HTTP2_GOAWAY_SESSION ERR_HTTP2_STREAM_ERROR ERR_HTTP2_SESSION_ERROR
      ERR_STREAM_PREMATURE_CLOSE ERR_HTTP_CONTENT_LENGTH_MISMATCH`,
    kind: 'transient',
  },
  { code: 'ERR_INVALID_URL ERR_INVALID_PROTOCOL', kind: 'permanent', unsent: true },
  { code: 'EBADNAME HPE_HEADER_OVERFLOW', kind: 'permanent' },
  { code: CERTIFICATE_FAULT, kind: 'permanent', unsent: true },
  { code: /^(?:EPROTO$|ERR_SSL_)/, only: isHandshakeMismatch, kind: 'permanent', unsent: true },
  // Broken HTTP framing, and the words of zlib, Brotli and Zstandard for a damaged stream.
  {
    code: /^(?:HPE_|Z_BUF_ERROR$|Z_DATA_ERROR$|ERR__ERROR_FORMAT_|ZSTD_error_)/,
    kind: 'transient',
  },
];

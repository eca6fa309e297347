import { kindTable, type Kind } from './verdict.js';

/** OpenSSL's verification results as Node names them, and Node's own check of the host name. */
export const CERTIFICATE_FAULT =
  /^(?:CERT_[A-Z_]+|CRL_[A-Z_]+|UNABLE_TO_(?:GET|VERIFY|DECRYPT|DECODE)_[A-Z_]+|ERROR_IN_(?:CERT|CRL)_[A-Z_]+|(?:DEPTH_ZERO_)?SELF_SIGNED_CERT(?:_IN_CHAIN)?|INVALID_CA|INVALID_PURPOSE|PATH_LENGTH_EXCEEDED|HOSTNAME_MISMATCH|ERR_TLS_CERT_ALTNAME_INVALID)$/;

/** The two ends cannot agree on TLS. It stands in `code`, or in the message of an EPROTO. */
const HANDSHAKE_MISMATCH =
  /wrong.version.number|packet.length.too.long|unsupported.protocol|no.protocols.available|alert.(?:handshake.failure|protocol.version|unknown.ca|bad.certificate|certificate.(?:required|expired|unknown|revoked)|no.application.protocol|unrecognized.name)/i;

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
  const listed = CODES.get(code);
  if (listed !== undefined) return listed;
  if (CERTIFICATE_FAULT.test(code) || isHandshakeMismatch(code, message)) return 'permanent';
  return CORRUPTED.test(code) ? 'transient' : undefined;
}

export function isHandshakeMismatch(code: string, message: string): boolean {
  if (code === 'EPROTO') return HANDSHAKE_MISMATCH.test(message);
  return code.startsWith('ERR_SSL_') && HANDSHAKE_MISMATCH.test(code);
}

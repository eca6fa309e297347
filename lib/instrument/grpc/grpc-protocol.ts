export const GrpcCode = {
  OK: 0,
  CANCELLED: 1,
  INVALID_ARGUMENT: 3,
  DEADLINE_EXCEEDED: 4,
  ALREADY_EXISTS: 6,
  ABORTED: 10,
  UNAVAILABLE: 14,
} as const;

export const PUSHBACK_HEADER = 'grpc-retry-pushback-ms';

/** What we use of the Metadata of grpc-js. */
export interface GrpcMetadata {
  set(name: string, value: string): void;
  clone(): GrpcMetadata;
}

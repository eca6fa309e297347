// The oldest release of each peer that docs/compatibility.md promises. Each is run in one check.
export const LEAST = {
  '@nestjs/common': '10.0.0',
  '@nestjs/core': '10.0.0',
  'reflect-metadata': '0.1.13',
  rxjs: '7.2.0',
  '@nestjs/microservices': '10.0.0',
  '@nestjs/terminus': '10.0.0',
  '@opentelemetry/api': '1.3.0',
  'prom-client': '14.0.0',
  '@grpc/grpc-js': '1.0.0',
  bullmq: '5.38.0',
  ioredis: '5.4.1',
  pg: '8.6.0',
};

export const LEAST_BULLMQ_FOR_POSTGRES = '6.9.0';

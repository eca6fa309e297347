import type { NestInterceptor } from '@nestjs/common';
import { PATH_METADATA, SSE_METADATA } from '@nestjs/common/constants.js';
import type { ApplicationConfig } from '@nestjs/core';
import { shared } from '../settings/shared.js';

// Any interceptor makes Nest put off a handler until its result is subscribed to. A custom transport
// may never subscribe, and a stream of server-sent events may by then have answered 200.

type CreateInterceptors = (instance: object, handler: object, ...rest: unknown[]) => object[];

const forRoutesOnly = shared('route-interceptors', () => new WeakSet<object>());

/** Binds an interceptor globally, to the ordinary HTTP routes and to no other handler. */
export function bindToRoutes(config: ApplicationConfig, interceptor: NestInterceptor): void {
  forRoutesOnly.add(interceptor);
  config.addGlobalInterceptor(interceptor);
}

/** Wraps the function by which Nest lists a handler's interceptors. */
export function keepToRoutes(create: CreateInterceptors): CreateInterceptors {
  return function (this: unknown, instance, handler, ...rest) {
    const all = create.call(this, instance, handler, ...rest);
    const isOrdinaryRoute =
      Reflect.hasMetadata(PATH_METADATA, handler) && !Reflect.hasMetadata(SSE_METADATA, handler);
    return isOrdinaryRoute ? all : all.filter((each) => !forRoutesOnly.has(each));
  };
}

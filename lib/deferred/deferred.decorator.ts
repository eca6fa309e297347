import { bindingOf, type Binding } from '../nest/binding.js';
import { Site } from '../nest/decorated-method.js';
import { RETRYABLE, type RetryableMethod } from '../nest/retryable-method.js';
import { RetryConfigError } from '../settings/setting.js';
import { DEFERRED, DeferredMethod, type DeferredOptions } from './deferred-method.js';
import { queuesByApp, type DeferredQueue } from './deferred-queue.js';

export type DeferredDecorator = <M extends (...args: never[]) => Promise<void>>(
  target: object,
  key: string,
  descriptor: TypedPropertyDescriptor<M>,
) => void;

/**
 * Stores each call as a job and resolves; a worker then runs the method, with retries that outlive
 * the process. Takes options, or a policy's name.
 */
export function Deferred(options?: DeferredOptions | string): DeferredDecorator {
  return (target, key, descriptor) => {
    const site = new Site('@Deferred', target, key, descriptor);
    if (typeof target === 'function') {
      site.refuse('is on a static method. Put it on an instance method of a provider.');
    }
    if (site.below('@Deferred').length > 0) {
      site.refuse('is there twice, so its job would only store another. Keep one.');
    }
    if (site.below('@Retryable').length > 0) {
      throw new RetryConfigError(
        `${site.nameIn()}: @Retryable is below @Deferred, where it would get one attempt and replace the job's idempotencyKey with one that changes. Give its options to @Deferred instead.`,
      );
    }
    site.refuseGenerator();
    const method = new DeferredMethod(site, options);
    site.declare(DEFERRED, method);
    // RetryModule checks these at start-up, and so notices when DeferredRetryModule is missing.
    site.declare<Pick<RetryableMethod, 'planFor'>>(RETRYABLE, {
      planFor(binding, instance) {
        queueOf(binding, site).check();
        return method.planFor(binding, instance!);
      },
    });
    site.replaceWith(function (this: unknown, ...args) {
      try {
        // A call made during boot comes before the check at start-up.
        if (this) method.requireLastingName(this);
        return queueOf(bindingOf(this), site).store(this as object, method, args);
      } catch (error) {
        return Promise.reject(error);
      }
    });
  };
}

function queueOf({ runtime }: Binding, site: Site): DeferredQueue {
  const queue = queuesByApp.get(runtime);
  if (queue) return queue;
  throw new RetryConfigError(
    `${site.nameIn()} is @Deferred, but has no queue. Import RetryModule.forRoot() and DeferredRetryModule.forRoot() in the app that provides it.`,
  );
}

import { DeferredQueueError } from 'nestjs-retryable/deferred';

it("does not take the library's error for an instance of a user's subclass", () => {
  class Own extends DeferredQueueError {}
  const kindsOf = (error: unknown) =>
    [DeferredQueueError, Own].map((type) => error instanceof type);
  expect(kindsOf(new Own(true, undefined))).toEqual([true, true]);
  expect(kindsOf(new DeferredQueueError(true, undefined))).toEqual([true, false]);
  expect(kindsOf(null)).toEqual([false, false]);
});

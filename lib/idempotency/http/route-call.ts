import { HttpException, StreamableFile, type CallHandler } from '@nestjs/common';
import type { OutgoingHttpHeaders } from 'node:http';
import { lastValueFrom } from 'rxjs';
import type { Runtime } from '../../context/runtime.js';
import { Claim } from '../claims/claim.js';
import { RecordScope } from '../record-scope.js';
import type { RecordKeeper, Use } from '../record-keeper.js';
import { NOT_STORED, type StoredResult } from '../record.js';
import {
  isHttpException,
  isPassingResponse,
  releaseOnceSettled,
  runClaimed,
  type Ending,
  type Result,
} from '../run-claimed.js';
import { keepsItsClass } from '../stored-error.js';
import type { PlatformResponse } from '../../instrument/http-server/platform-response.js';
import { watchOwnStatus } from './own-status.js';
import { responseAccessOf, type ResponseAccess } from './route-metadata.js';
import { readResponse, replaceResponse, REPLAYED_HEADER, standInFor } from './stored-response.js';

const MAX_BODY_BYTES = 1024 * 1024;

/** One request to an `@Idempotent` route. */
export class RouteCall {
  /** Set once the response is spoken for, in case an interceptor subscribes again. */
  private final: Ending | undefined;

  constructor(
    private readonly keeper: RecordKeeper,
    private readonly runtime: Runtime,
    private readonly use: Use,
    private readonly response: PlatformResponse,
  ) {}

  /** `listener` is closed if the interceptors around have given up. */
  async answer(input: unknown, next: CallHandler, listener: { closed: boolean }): Promise<unknown> {
    let result = this.final;
    if (!result) {
      const found = await this.keeper.open(this.use, input);
      result = found instanceof Claim ? await this.run(found, next, listener) : this.replay(found);
    }
    if (result.failed) throw result.value;
    return result.value;
  }

  private async run(
    claim: Claim,
    next: CallHandler,
    listener: { closed: boolean },
  ): Promise<Result> {
    const before = this.response.head.headers;
    const scope = new RecordScope(this.runtime, claim, this.use.method);
    const ownStatus = watchOwnStatus(this.response, scope);
    const result = await runClaimed(
      claim,
      scope,
      () => lastValueFrom(next.handle(), { defaultValue: undefined }),
      // The status may then be that of an interceptor's error.
      () => (listener.closed ? undefined : ownStatus()),
    );
    const { failed, value, unsafeWrite } = result;
    const access = responseAccessOf(this.use.method);
    const begun = this.response.hasBegun();
    // With no result, it may have answered by way of `request.res`. With one, a time limit did.
    const sentByHandler = begun && (access !== 'none' || (value === undefined && !listener.closed));
    const refusedByPipe = failed && !scope.handlerBegan && !unsafeWrite;
    // No filter has said what it stands for, and by default it is a 500.
    const lateFault =
      failed && (begun || listener.closed) && !isHttpException(value) && !unsafeWrite;
    // `res.send()` and then a throw: the client has been told of a success.
    const threwAfterSending = failed && begun && access === 'sends';
    const release = (): Promise<void> =>
      releaseOnceSettled(claim, scope, (late) => this.unshaped(late, access));

    if (refusedByPipe || ((result.retryable || lateFault) && !threwAfterSending)) {
      await release();
    } else if (sentByHandler || (!failed && (access === 'sends' || isStream(value)))) {
      await claim.finish({ ...NOT_STORED, unsafeWrite });
    } else if (begun || listener.closed) {
      await claim.finish({ ...this.unshaped(result, access), unsafeWrite });
    } else {
      this.final = result;
      this.storeResponse(claim, scope, result, before, release);
    }
    return result;
  }

  /** A result that no response will carry. Its replay passes through the interceptors instead. */
  private unshaped(result: Ending, access: ResponseAccess): StoredResult {
    // The status and headers that the handler set would be missing.
    if (access !== 'none') return NOT_STORED;
    // As another class, an error would get past the filter that hides what it says.
    if (result.failed && !keepsItsClass(result.value, this.use.method.classes)) return NOT_STORED;
    return this.keeper.toStored(this.use, result);
  }

  /** The response waits for the store, so that a client which has it can also have it again. */
  private storeResponse(
    claim: Claim,
    scope: RecordScope,
    { failed, unsafeWrite }: Result,
    before: OutgoingHttpHeaders,
    release: () => Promise<void>,
  ): void {
    let finished: Promise<void> | undefined;
    const finish = (outcome: StoredResult): Promise<void> =>
      (finished ??= claim.finish({ ...outcome, unsafeWrite }));
    // A response that never comes must not keep the lease alive for ever.
    const timer = setTimeout(() => void finish(NOT_STORED), this.keeper.settings.lease).unref();
    this.response.beforeSend(async (body) => {
      clearTimeout(timer);
      const { head } = this.response;
      // Permanent as the error is, it may be answered with a 500: a bug, or a dependency's 404.
      if (failed && !unsafeWrite && head.status >= 400 && isPassingResponse(head)) {
        await (finished ??= release());
      } else if (
        !failed &&
        claim.commitsAfterMethod &&
        scope.writes?.guestOf?.state === 'inDoubt'
      ) {
        // The response tells of a `COMMIT` with no answer, but the record is only there if it happened.
        await finish(NOT_STORED);
      } else {
        const storable = body !== undefined && body.length <= MAX_BODY_BYTES;
        await finish(storable ? readResponse(head, before, body, failed) : NOT_STORED);
      }
      return undefined;
    }, false);
  }

  private replay(outcome: StoredResult): Ending {
    if (outcome.state !== 'responded') {
      if (outcome.state !== 'notStored') this.response.setHeader(REPLAYED_HEADER, 'true');
      return { failed: false, value: this.keeper.repeat(this.use, outcome) };
    }
    const { failed, status } = outcome;
    const body = Buffer.from(outcome.body, 'base64');
    replaceResponse(this.response, outcome, body);
    const standIn = standInFor(body);
    this.final = { failed, value: failed ? new HttpException(standIn ?? '', status) : standIn };
    return this.final;
  }
}

function isStream(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  return value instanceof StreamableFile || Symbol.asyncIterator in value;
}

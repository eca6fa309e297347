import type { WriteKind } from '../../classify/classification.js';
import { now } from '../../time/clock.js';

/** What a scope has sent. It is made at the first request, read or write. */
export class Traffic {
  readonly firstAt = now();
  /** Its own writes that await their outcome. */
  open: Set<{ goStray(): void }> | undefined = undefined;
  /** Whether one of them has had its outcome, for each kind of which it has begun any. */
  readonly hasEnded: Partial<Record<WriteKind, boolean>> = {};
  /** A limiter has been seen to run another call's task in its context. */
  lent = false;
  /** A transaction that was opened here or beneath has died, or a lone statement was refused. */
  ownsFailure = false;
  /** A transaction that was opened here has lost its connection. */
  lostTransaction = false;

  scopeEnded(): void {
    for (const write of this.open ?? []) write.goStray();
  }
}

interface Sender {
  readonly parent: Sender | undefined;
  traffic: Traffic | undefined;
}

/** Notes that `scope`, and so those above it, have sent something. */
export function trafficOf(scope: Sender): Traffic {
  for (let each: Sender | undefined = scope; each && !each.traffic; each = each.parent) {
    each.traffic = new Traffic();
  }
  return scope.traffic!;
}

import type { Admission, Dependency } from '../protection/dependency.js';
import type { Attempt } from './attempt.js';
import { isFlagged, obstacleTo, type CallState } from './decision.js';
import type { Failure } from './failure.js';
import { hasStream } from './streams.js';

// A hedged call runs several attempts at once. Each links to the one before it as its `rival`.

export function mayHedge(call: CallState, latest: Attempt): boolean {
  for (let each: Attempt | undefined = latest; each; each = each.rival) {
    if (each.flagged) return false;
  }
  return !obstacleTo(call) && !hasStream(call.args);
}

/** Pays for and admits a hedge. False if either would mean waiting, which defeats its purpose. */
export function admitHedge(dependency: Dependency): Admission | undefined | false {
  if (dependency.budget?.tryPay() === false) return false;
  const admission = dependency.admit();
  const refused = admission !== undefined && 'reason' in admission;
  if (!refused && !admission?.queued) return admission;
  if (!refused) admission?.release();
  dependency.budget?.refund();
  return false;
}

/** A flag on one attempt forbids a repeat of the whole call, whichever attempt is the last to fail. */
export function shareFlag(failure: Failure, latest: Attempt): void {
  if (!failure.verdict.vetoed && !isFlagged(failure)) return;
  for (let each: Attempt | undefined = latest; each; each = each.rival) each.flagged = true;
}

/** Takes `attempt` out from among the rivals of `latest`. False if it is not there. */
export function unlinkRival(latest: Attempt | undefined, attempt: Attempt): boolean {
  let later = latest;
  while (later && later.rival !== attempt) later = later.rival;
  if (!later) return false;
  later.rival = attempt.rival;
  attempt.rival = undefined;
  return true;
}

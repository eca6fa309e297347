import type { RefusalError } from '../errors/errors.js';
import type { Entrant, Fault, Gate, Outcome, Permit, QueuePlace } from './gate.js';

export interface Caller {
  /** The longest that its policy lets one attempt run. */
  readonly timeoutMs: number;
  readonly deadline: number;
  /** Those of the running attempts within which it was made. Asked for only if it cannot start. */
  admissionsAbove(): Admission[];
}

/** Takes one attempt through its dependency's gates, and keeps the permits that they give it. */
export class Admission implements Entrant {
  /** Milliseconds that it is expected to be queued, unless calls before it leave. */
  delayMs = 0;
  /** `permits[n]` is from `gates[n]`. */
  private readonly permits: (Permit | undefined)[] = this.gates.map(() => undefined);
  private queue: { gateIndex: number; waits: QueuePlace[] } | undefined = undefined;
  private started = false;
  private callback: ((refusal: RefusalError | undefined) => void) | undefined = undefined;
  private delayCallback: ((delayMs: number) => void) | undefined = undefined;

  constructor(
    private readonly gates: readonly (Gate | undefined)[],
    private readonly allQueued: Set<Admission>,
    private readonly caller: Caller | undefined,
    readonly dryRun: boolean,
  ) {}

  get deadline(): number {
    return this.caller?.deadline ?? Infinity;
  }

  get queued(): boolean {
    return this.queue !== undefined;
  }

  get asking(): boolean {
    return this.queue?.waits[0].asking ?? false;
  }

  get timeoutMs(): number {
    return this.caller?.timeoutMs ?? Infinity;
  }

  /** Only when queued. The callback runs once, never from within `admit` or `onTurn`. */
  onTurn(callback: (refusal: RefusalError | undefined) => void): void {
    this.callback = callback;
  }

  /** Only when queued. The callback hears each later estimate of the wait. */
  onDelay(callback: (delayMs: number) => void): void {
    this.delayCallback = callback;
  }

  expectDelay(delayMs: number): void {
    this.delayCallback?.(delayMs);
  }

  /** At most once. `startedAt` is a clock reading from the attempt's start. */
  report(outcome: Outcome, startedAt: number, fault?: Fault): void {
    for (const permit of this.permits) permit?.report?.(outcome, startedAt, fault);
  }

  /** Gives back its permits and its place in a queue. A second call does nothing. */
  release(): void {
    this.leaveQueue();
    this.releaseFrom(0);
  }

  /** Instead of `release`, if the attempt never started after all: the rate limit forgets it too. */
  undo(): void {
    this.started = false;
    this.release();
  }

  /** For `Dependency.admit`. Goes as far as it can: to the start, into a queue, or to a refusal. */
  advance(): RefusalError | undefined {
    for (let index = 0; index < this.gates.length; index++) {
      const refusal = this.enter(index);
      if (refusal) this.release();
      if (refusal || this.queued) return refusal;
    }
    this.started = true;
    for (const permit of this.permits) permit?.start?.();
    return undefined;
  }

  resume(answer: Permit | RefusalError): void {
    const refused = 'reason' in answer;
    if (refused) this.release();
    else this.permits[this.queue!.gateIndex] = answer;
    this.leaveQueue();
    const refusal = refused ? answer : this.advance();
    if (this.queued) this.expectDelay(this.delayMs);
    else this.callback!(refusal);
  }

  /** For `Dependency.recheckQueued`. */
  recheck(gateIndex: number): void {
    const refusal = this.queued && this.enter(gateIndex);
    if (refusal) this.resume(refusal);
  }

  permitsAbove(gate: Gate): Permit[] {
    const index = this.gates.indexOf(gate);
    return (this.caller?.admissionsAbove() ?? [])
      .filter((outer) => outer.gates === this.gates && outer.hasPermit(index))
      .map((outer) => outer.permits[index]!);
  }

  private hasPermit(index: number): boolean {
    return this.permits[index] !== undefined && !this.permits[index].isStale?.();
  }

  private releaseFrom(first: number): void {
    for (let index = first; index < this.permits.length; index++) this.releasePermit(index);
  }

  private releasePermit(index: number): void {
    const permit = this.permits[index];
    this.permits[index] = undefined;
    permit?.release?.(this.started);
  }

  private enter(index: number): RefusalError | undefined {
    if (this.hasPermit(index)) return undefined;
    this.releasePermit(index);
    const answer = this.gates[index]?.enter(this);
    if (answer === undefined || 'reason' in answer) return answer;
    if ('leave' in answer) return this.joinQueue(index, answer);
    this.permits[index] = answer;
    return undefined;
  }

  private joinQueue(gateIndex: number, wait: QueuePlace): RefusalError | undefined {
    this.queue = { gateIndex, waits: [wait] };
    this.delayMs = wait.delayMs ?? 0;
    this.allQueued.add(this);
    if (wait.startsOver) this.releaseFrom(gateIndex + 1);
    for (const gate of this.gates) {
      const answer = gate?.onQueued?.(this);
      if (answer && 'reason' in answer) return answer;
      if (answer) this.queue.waits.push(answer);
    }
    return undefined;
  }

  private leaveQueue(): void {
    if (this.queue === undefined) return;
    for (const wait of this.queue.waits) wait.leave();
    this.queue = undefined;
    this.allQueued.delete(this);
  }
}

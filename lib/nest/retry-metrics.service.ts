import { Inject, Injectable } from '@nestjs/common';
import { Observable } from 'rxjs';
import type { Runtime } from '../context/runtime.js';
import type { MethodMetrics } from '../metrics/counters.js';
import type { RetryEvent } from '../metrics/events.js';
import type { DependencyState } from '../protection/dependency.js';
import type { SharingState } from '../protection/fleet.js';
import type { Binding } from './binding.js';
import { APP_BINDING } from './tokens.js';

export interface MetricsSnapshot {
  methods: Record<string, MethodMetrics>;
  dependencies: Record<string, DependencyState>;
  /** Only with `SharedLimitsModule`. */
  sharing?: SharingState;
}

@Injectable()
export class RetryMetricsService {
  /** Retries, stops and changes of state, as they happen. A plain success makes no event. */
  readonly events$: Observable<RetryEvent>;
  private readonly runtime: Runtime;

  /** @internal */
  constructor(@Inject(APP_BINDING) { runtime }: Binding) {
    this.runtime = runtime;
    this.events$ = new Observable((events) => runtime.events.listen((event) => events.next(event)));
  }

  /** The counts of `Class.method`, or of a name given to `execute`. All zero for an unknown name. */
  get(name: string): MethodMetrics {
    return this.runtime.counters.read(name);
  }

  /** Every method's counts and every dependency's state, as plain JSON. */
  snapshot(): MetricsSnapshot {
    const { counters, dependencies } = this.runtime;
    const sharing = dependencies.fleet && { sharing: dependencies.fleet.state() };
    return { methods: counters.readAll(), dependencies: dependencies.snapshot(), ...sharing };
  }

  /**
   * Sets the counts to zero, and so the exported counters, as a restart would. Calls in flight, budgets
   * and breakers stay as they are.
   */
  reset(): void {
    this.runtime.counters.reset();
  }
}

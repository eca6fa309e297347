import { Inject, Optional } from '@nestjs/common';
import { Runtime } from '../engine/runtime.js';
import { shared } from '../engine/shared.js';
import type { Plan } from '../engine/plan.js';
import { PolicyBook } from '../policy/policy-book.js';
import { logEvents } from './event-log.js';
import { APP_BINDING, FEATURE_BINDING } from './tokens.js';

/** What an object's decorated methods run under: its app, and the policies that its module can see. */
export class Binding {
  constructor(
    readonly runtime: Runtime,
    readonly book: PolicyBook,
    /** The plans of the app's decorated methods, by name. */
    readonly plans: Map<string, Plan>,
  ) {}

  static forApp(book: PolicyBook): Binding {
    const runtime = new Runtime();
    logEvents(runtime);
    return new Binding(runtime, book, new Map());
  }

  /** `name`, unless a class of the same name has taken it. */
  freeName(name: string): string {
    let free = name;
    for (let n = 2; this.plans.has(free); n++) free = `${name}#${n}`;
    return free;
  }
}

export interface Bound {
  [APP_BINDING]?: Binding;
  [FEATURE_BINDING]?: Binding;
}

export const runningApps = shared('running-apps', () => new Set<Binding>());

/** Has Nest inject the binding into every instance of the class, whatever its scope. */
export function injectBinding(prototype: object): void {
  for (const token of [APP_BINDING, FEATURE_BINDING]) {
    if (Reflect.hasMetadata(token, prototype)) continue;
    Reflect.defineMetadata(token, true, prototype);
    Inject(token)(prototype, token);
    Optional()(prototype, token);
  }
}

export function ownBinding(instance: unknown): Binding | undefined {
  const bound = instance as Bound | undefined;
  return bound?.[FEATURE_BINDING] ?? bound?.[APP_BINDING];
}

/** An object that no app made uses the only running app, or else the built-in defaults. */
export function bindingOf(instance: unknown): Binding {
  return ownBinding(instance) ?? unownedBinding();
}

function unownedBinding(): Binding {
  if (runningApps.size === 1) for (const app of runningApps) return app;
  return shared('no-app', () => Binding.forApp(new PolicyBook()));
}

import { Inject, Optional } from '@nestjs/common';
import { Plan } from '../engine/plan.js';
import { Runtime } from '../context/runtime.js';
import { instrumentLoaded } from '../instrument/registry.js';
import { PolicyBook, type Layer } from '../policy/policy-book.js';
import type { Setting } from '../settings/setting.js';
import { shared } from '../settings/shared.js';
import { logEvents } from './event-log.js';
import { APP_REF, FEATURE_REF } from './tokens.js';

/** What an object's decorated methods run under: its app, and the policies that its module can see. */
export class Binding {
  /** Finds the binding of one of the app's objects or classes that holds none. */
  search: ((instance: unknown) => Binding | undefined) | undefined = undefined;

  constructor(
    readonly runtime: Runtime,
    readonly book: PolicyBook,
    /** The plans of the app's decorated methods, by name. */
    readonly plans: Map<string, Plan>,
    /** Every plan that is kept for further calls, with the object that must have its fallback. */
    readonly lasting: Map<Plan, object | undefined>,
  ) {}

  static forApp(book: PolicyBook): Binding {
    const runtime = new Runtime();
    logEvents(runtime);
    return new Binding(runtime, book, new Map(), new Map());
  }

  /** A plan that follows the updates of its named policy. */
  planToKeep(name: string, layers: Layer[], setting: Setting, subject: object | undefined): Plan {
    const plan = Plan.declare(this.runtime, name, layers, setting);
    checkFallback(plan, subject);
    this.lasting.set(plan, subject);
    return plan;
  }

  /** `name`, unless a class of the same name has taken it. */
  freeName(name: string): string {
    let free = name;
    for (let n = 2; this.plans.has(free); n++) free = `${name}#${n}`;
    return free;
  }
}

export function checkFallback(
  { policy, setting }: Pick<Plan, 'policy' | 'setting'>,
  instance: object | undefined,
): void {
  const { fallback } = policy;
  if (typeof fallback !== 'string') return;
  if (typeof Reflect.get(instance ?? {}, fallback) === 'function') return;
  const fix = 'There is no such method. Name one, or give a function.';
  setting.child('fallback').reject(fallback, fix);
}

/** A test's auto-mocker answers for any token that the app lacks, so a real `BindingRef` bears this mark. */
export const BINDING_REF: unique symbol = Symbol.for('nestjs-retryable.binding-ref');

export interface BindingRef {
  readonly mark: typeof BINDING_REF;
  readonly binding: Binding | undefined;
}

interface Bound {
  [APP_REF]?: BindingRef;
  [FEATURE_REF]?: BindingRef;
}

export const runningApps = shared('running-apps', () => new Set<Binding>());

/** Has Nest inject the binding into every instance of the class, whatever its scope. */
export function injectBinding(prototype: object): void {
  if (takesBinding(prototype)) return;
  Reflect.defineMetadata(APP_REF, true, prototype);
  for (const token of [APP_REF, FEATURE_REF]) {
    Inject(token)(prototype, token);
    Optional()(prototype, token);
  }
}

export function takesBinding(instance: unknown): instance is object {
  return (
    typeof instance === 'object' && instance !== null && Reflect.hasMetadata(APP_REF, instance)
  );
}

/** For an object that Nest did not construct, unless the app has bound it already. */
export function bind(instance: object, binding: Binding): void {
  if (ownBinding(instance)?.runtime === binding.runtime) return;
  const ref: BindingRef = { mark: BINDING_REF, binding };
  Reflect.defineProperty(instance, FEATURE_REF, { value: ref, configurable: true });
}

export function ownBinding(instance: unknown): Binding | undefined {
  const bound = instance as Bound | undefined;
  const feature = bound?.[FEATURE_REF];
  if (feature?.mark === BINDING_REF) return feature.binding;
  const app = bound?.[APP_REF];
  return app?.mark === BINDING_REF ? app.binding : undefined;
}

/** An object that no app made uses the only running app, or else the built-in defaults. */
export function bindingOf(instance: unknown): Binding {
  return ownBinding(instance) ?? findBinding(instance);
}

function findBinding(instance: unknown): Binding {
  let found: Binding | undefined;
  for (const app of runningApps) {
    found = app.search?.(instance) ?? (runningApps.size === 1 ? app : found);
  }
  return found ?? shared('no-app', bindWithoutApp);
}

/** Nothing ever closes this one, so the HTTP clients stay instrumented for its write rule. */
function bindWithoutApp(): Binding {
  const binding = Binding.forApp(new PolicyBook());
  instrumentLoaded(binding.runtime);
  return binding;
}

import { Logger } from '@nestjs/common';
import type { Runtime } from '../context/runtime.js';
import { shared } from '../settings/shared.js';
import { settingsOf } from '../wire/options.js';
import type { Instrument, InstrumentStatus } from './instrument.js';
import { INSTRUMENTS } from './instruments.js';
import { listLoadedFiles } from './internals.js';
import { ignoreErrors, Patches } from './patch.js';
import { findUnwatched } from './unwatched/unwatched.js';

/** An instrument in use, by one app or by all that run in the process. */
class Installation {
  readonly users = new Set<Runtime>();
  readonly patches = new Patches((error) => this.fail(error));
  private known: Omit<InstrumentStatus, 'name'> | undefined = undefined;

  /** The first user's, so that the ESM and CommonJS builds never each patch half of a client. */
  constructor(readonly instrument: Instrument<unknown>) {}

  get status(): Omit<InstrumentStatus, 'name'> {
    return this.known ?? { state: this.patches.isEmpty ? 'absent' : 'active' };
  }

  install(target: unknown): void {
    const result = this.patches.tryStep(() => this.instrument.install(this.patches, target));
    if (result !== 'absent') this.known ??= { state: 'active' };
  }

  private fail(error: unknown): void {
    if (this.status.state === 'failed') return;
    const { name, lost } = this.instrument;
    const reason = (error as Error).message;
    this.known = { state: 'failed', lost, reason };
    new Logger('Retryable').warn(`Cannot instrument ${name}: ${reason}. ${lost}`);
  }
}

const installations = shared('instruments', () => new Set<Installation>());

function installationOf(runtime: Runtime, instrument: Instrument<unknown>): Installation {
  const { name, kind } = instrument;
  const known = [...installations].find(
    (each) => each.instrument.name === name && (kind !== 'app' || each.users.has(runtime)),
  );
  const installation = known ?? new Installation(instrument);
  installations.add(installation);
  installation.users.add(runtime);
  return installation;
}

function isSwitchedOff(runtime: Runtime, { kind }: Instrument<unknown>): boolean {
  return kind === 'client' && !settingsOf(runtime).instrument;
}

function processWide(runtime: Runtime): Instrument<unknown>[] {
  return INSTRUMENTS.filter((each) => each.kind !== 'app' && !isSwitchedOff(runtime, each));
}

/** Never throws: an instrument that fails is logged, and the app runs without it. */
export function install<T>(runtime: Runtime, instrument: Instrument<T>, target: T): void {
  installationOf(runtime, instrument).install(target);
}

/** Installs the instruments that need no import, or catches up with what has changed since. */
export function instrumentLoaded(runtime: Runtime): void {
  listLoadedFiles();
  for (const each of processWide(runtime)) if (!each.load) install(runtime, each, undefined);
}

export async function loadAndInstrument(runtime: Runtime): Promise<void> {
  for (const each of processWide(runtime).filter((each) => 'load' in each)) {
    const installation = installationOf(runtime, each);
    const target = await each.load!().catch(installation.patches.fail);
    if (target) installation.install(target);
  }
}

/** Undoes what no other app uses. */
export function releaseInstruments(runtime: Runtime): void {
  for (const each of installations) {
    if (!each.users.delete(runtime) || each.users.size > 0) continue;
    installations.delete(each);
    each.patches.undo();
  }
}

const unwatchedByApp = shared('unwatched', () => new WeakMap<Runtime, InstrumentStatus[]>());
const namedDrivers = shared('named-drivers', () => new Set<string>());

/** Warns of each driver that the app has and nothing watches, once in the process. */
export function reportUnwatched(runtime: Runtime): void {
  if (!settingsOf(runtime).instrument) return;
  const found = ignoreErrors(() => findUnwatched(statesOfInstruments(runtime))) ?? [];
  unwatchedByApp.set(
    runtime,
    found.map(({ status }) => status),
  );
  for (const { status, warning } of found) {
    if (!namedDrivers.has(status.name)) new Logger('Retryable').warn(warning);
    namedDrivers.add(status.name);
  }
}

export function listInstruments(runtime: Runtime): InstrumentStatus[] {
  const all = [...statesOfInstruments(runtime), ...(unwatchedByApp.get(runtime) ?? [])];
  // A driver in a bundle takes the place of its instrument.
  return [...new Map(all.map((each) => [each.name, each])).values()];
}

function statesOfInstruments(runtime: Runtime): InstrumentStatus[] {
  const used = [...installations].filter(({ users }) => users.has(runtime));
  return INSTRUMENTS.map((each) => {
    const { name, lost } = each;
    if (isSwitchedOff(runtime, each)) return { name, state: 'switchedOff', lost };
    return { name, state: 'absent', ...used.find((one) => one.instrument.name === name)?.status };
  });
}

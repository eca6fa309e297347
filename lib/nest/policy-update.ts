import type { Runtime } from '../context/runtime.js';
import { Plan } from '../engine/plan.js';
import { declarationOf, fixedNames } from '../policy/declaration.js';
import { mergeLayers, type Layer } from '../policy/policy-book.js';
import { policyReaders } from '../policy/read-policy.js';
import type { Declared } from '../protection/dependencies.js';
import { readOptions } from '../settings/read-options.js';
import { readName } from '../settings/readers.js';
import { Setting } from '../settings/setting.js';
import { checkFallback, type Binding } from './binding.js';

/** Changes the options of a named policy, and plans anew all that use it. If it throws, nothing has changed. */
export function updatePolicy(
  { book, runtime, lasting }: Binding,
  name: unknown,
  options: unknown,
): void {
  const owner = 'RetryService.updatePolicy';
  const nameSetting = new Setting(owner, 'the name');
  const layer = book.named(readName(name, nameSetting), nameSetting);
  const setting = new Setting(`${owner}('${name as string}')`);
  const changes = readOptions(options, setting, policyReaders);
  const users = [...lasting].filter(([plan]) => plan.layers.includes(layer));
  const before = layer.values;
  layer.values = { ...before, ...changes };
  try {
    if (users.length === 0) mergeLayers([...book.defaults, layer], setting);
    const declared = users.map(([{ name, layers, setting }, subject]): Declared => {
      const declaration = declarationOf(layers, setting);
      checkFallback({ policy: declaration.settings, setting }, subject);
      return [fixedNames(declaration.settings, name), declaration];
    });
    runtime.dependencies.check(users.length === 0 ? [alone(layer)] : declared);
  } catch (error) {
    layer.values = before;
    throw error;
  }
  runtime.dependencies.policyUpdates++;
  for (const [plan] of users)
    plan.current = Plan.declare(runtime, plan.name, plan.layers, plan.setting);
  if (users.length === 0) declareAlone(layer, runtime);
}

/** For a policy that no method is known to use, so that a conflict shows before a call. */
export function declareAlone(layer: Layer, { dependencies }: Runtime): void {
  const [names, declaration] = alone(layer);
  dependencies.checkSharing(declaration);
  for (const name of names) dependencies.declare(name, declaration);
}

function alone(layer: Layer): Declared {
  // A call may yet bring what a hedge or an adaptive bulkhead needs.
  const call: Layer = { source: 'call', values: { hedge: false, attemptTimeout: 1 } };
  const declaration = declarationOf([layer, call], new Setting(layer.source));
  return [fixedNames(declaration.settings, undefined), declaration];
}

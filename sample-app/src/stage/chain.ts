import type { RetryModuleOptions } from 'nestjs-retryable';
import { RelayModule } from '../chain/relay.module.js';
import { WarehouseController, type Health } from '../chain/warehouse.controller.js';
import { WarehouseModule } from '../chain/warehouse.module.js';
import { startService, type Service, type ServiceOptions } from './service.js';

export const FOUR_RELAYS = ['gateway', 'checkout', 'catalog', 'inventory'];

export interface Chain {
  /** From the top down. The warehouse is the last. */
  services: Service[];
  top: Service;
  warehouse: Service;
  controls: WarehouseController;
}

interface ChainPlan extends ServiceOptions {
  health: Health;
  /** Each relay's name and RetryModule options, from the top down. */
  relays: [name: string, retry?: RetryModuleOptions][];
}

/** Starts fresh apps, each of which calls the next. */
export async function startChain({ health, relays, ...options }: ChainPlan): Promise<Chain> {
  const warehouse = await startService('warehouse', WarehouseModule, options);
  const controls = warehouse.app.get(WarehouseController);
  controls.health = health;
  const services = [warehouse];
  for (const [name, retry] of relays.toReversed()) {
    services.unshift(await startService(name, RelayModule.to(services[0].url, retry), options));
  }
  return { services, top: services[0], warehouse, controls };
}

/** The five services, with `edge` as the gateway's options. */
export function behindGateway(edge: RetryModuleOptions): ChainPlan['relays'] {
  return FOUR_RELAYS.map((name, index) => [name, index === 0 ? edge : undefined]);
}

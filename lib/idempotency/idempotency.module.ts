import { Module, type DynamicModule, type ModuleMetadata, type Provider } from '@nestjs/common';
import { asyncProviders } from '../nest/async-options.js';
import { consumersMount } from './consumers-mount.js';
import { IdempotencyShutdownModule } from './idempotency-shutdown.module.js';
import { IdempotencyExplorer } from './idempotency.explorer.js';
import {
  readModuleOptions,
  type IdempotencyModuleAsyncOptions,
  type IdempotencyModuleOptions,
} from './idempotency.options.js';
import { RECORD_KEEPER, RecordKeeper } from './record-keeper.js';

@Module({})
export class IdempotencyModule {
  /** Gives every `@Idempotent` method of the app its store. Import it once. */
  static forRoot(options: IdempotencyModuleOptions): DynamicModule {
    return rootModule([{ provide: RECORD_KEEPER, useFactory: () => createKeeper(options) }]);
  }

  static forRootAsync(options: IdempotencyModuleAsyncOptions): DynamicModule {
    const owner = 'IdempotencyModule.forRootAsync';
    const providers = asyncProviders(
      owner,
      RECORD_KEEPER,
      options,
      'createIdempotencyOptions',
      createKeeper,
    );
    return rootModule(providers, options.imports);
  }
}

function createKeeper(options: unknown): RecordKeeper {
  return new RecordKeeper(readModuleOptions(options));
}

function rootModule(keeper: Provider[], imports: ModuleMetadata['imports'] = []): DynamicModule {
  return {
    module: IdempotencyModule,
    global: true,
    imports: [...imports, IdempotencyShutdownModule],
    providers: [...keeper, IdempotencyExplorer, consumersMount],
    exports: [RECORD_KEEPER],
  };
}

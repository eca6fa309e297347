import { Module, type DynamicModule, type ModuleMetadata, type Provider } from '@nestjs/common';
import type { PolicyOptions } from '../policy/options.js';
import { PolicyBook } from '../policy/policy-book.js';
import { configurePropagation } from '../propagation/options.js';
import { asyncProviders } from './async-options.js';
import { Binding, runningApps } from './binding.js';
import {
  readFeatureOptions,
  readRootOptions,
  type RetryModuleAsyncOptions,
  type RetryModuleOptions,
  type RetrySettings,
} from './module-options.js';
import { RetryMetricsService } from './retry-metrics.service.js';
import { RetryExplorer } from './retry.explorer.js';
import { RetryService } from './retry.service.js';
import { ShutdownModule } from './shutdown.module.js';
import { APP_BINDING, FEATURE_BINDING, RETRY_SETTINGS } from './tokens.js';

@Module({})
class RetryFeatureModule {}

@Module({})
export class RetryModule {
  /** Sets the app's policies, and carries the flag and the deadline in and out. Import it once. */
  static forRoot(options: RetryModuleOptions = {}): DynamicModule {
    return rootModule([{ provide: RETRY_SETTINGS, useFactory: () => readRootOptions(options) }]);
  }

  static forRootAsync(options: RetryModuleAsyncOptions): DynamicModule {
    const owner = 'RetryModule.forRootAsync';
    const providers = asyncProviders(
      owner,
      RETRY_SETTINGS,
      options,
      'createRetryOptions',
      readRootOptions,
    );
    return rootModule(providers, options.imports);
  }

  /** Sets policies for the importing module's own providers and controllers. */
  static forFeature(options: PolicyOptions): DynamicModule {
    const useFactory = (app: Binding): Binding =>
      new Binding(app.runtime, new PolicyBook(readFeatureOptions(options), app.book), app.plans);
    return {
      module: RetryFeatureModule,
      providers: [{ provide: FEATURE_BINDING, inject: [APP_BINDING], useFactory }],
      exports: [FEATURE_BINDING],
    };
  }
}

function rootModule(settings: Provider[], imports: ModuleMetadata['imports'] = []): DynamicModule {
  return {
    module: RetryModule,
    global: true,
    imports: [...imports, ShutdownModule],
    providers: [
      ...settings,
      { provide: APP_BINDING, inject: [RETRY_SETTINGS], useFactory: startApp },
      RetryExplorer,
      RetryService,
      RetryMetricsService,
    ],
    exports: [APP_BINDING, RetryService, RetryMetricsService],
  };
}

function startApp(settings: RetrySettings): Binding {
  const app = Binding.forApp(new PolicyBook(settings));
  configurePropagation(app.runtime, settings.propagation);
  runningApps.add(app);
  return app;
}

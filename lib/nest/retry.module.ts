import { Module, type DynamicModule, type ModuleMetadata, type Provider } from '@nestjs/common';
import { instrumentLoaded } from '../instrument/registry.js';
import type { PolicyOptions } from '../policy/options.js';
import { PolicyBook } from '../policy/policy-book.js';
import { configurePropagation } from '../wire/options.js';
import { asyncProviders } from './async-options.js';
import { bindingRefProviders } from './binding-ref.js';
import { Binding, runningApps } from './binding.js';
import { IncomingMount } from './incoming-mount.js';
import { instrumentsMount } from './instruments-mount.js';
import {
  readFeatureOptions,
  readRootOptions,
  type RetryModuleAsyncOptions,
  type RetryModuleOptions,
  type RetrySettings,
} from './module-options.js';
import { RetryContextInterceptor } from './retry-context.interceptor.js';
import { RetryMetricsService } from './retry-metrics.service.js';
import { RetryExplorer } from './retry.explorer.js';
import { RetryService } from './retry.service.js';
import { ShutdownModule } from './shutdown.module.js';
import { APP_BINDING, APP_REF, FEATURE_BINDING, FEATURE_REF, RETRY_SETTINGS } from './tokens.js';

@Module({})
class RetryCoreModule {}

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
      new Binding(
        app.runtime,
        new PolicyBook(readFeatureOptions(options), app.book),
        app.plans,
        app.lasting,
      );
    return {
      // A class for each call, since Nest 10 merges dynamic modules that look alike.
      module: class RetryFeatureModule {},
      providers: [
        { provide: FEATURE_BINDING, inject: [APP_BINDING], useFactory },
        ...bindingRefProviders(FEATURE_REF, FEATURE_BINDING),
        {
          provide: RetryService,
          inject: [FEATURE_BINDING],
          useFactory: (binding: Binding) => new RetryService(binding),
        },
      ],
      exports: [FEATURE_REF, RetryService],
    };
  }
}

function rootModule(settings: Provider[], imports: ModuleMetadata['imports'] = []): DynamicModule {
  const core: DynamicModule = {
    module: RetryCoreModule,
    global: true,
    imports: [...imports, ShutdownModule],
    providers: [
      ...settings,
      { provide: APP_BINDING, inject: [RETRY_SETTINGS], useFactory: startApp },
      ...bindingRefProviders(APP_REF, APP_BINDING),
      RetryExplorer,
      RetryContextInterceptor,
      IncomingMount,
      instrumentsMount,
      RetryService,
      RetryMetricsService,
    ],
    exports: [APP_BINDING, APP_REF, RetryContextInterceptor, RetryService, RetryMetricsService],
  };
  // Nest looks in global modules last, so a `forFeature` beside `forRoot` has its say.
  return { module: RetryModule, imports: [core] };
}

function startApp(settings: RetrySettings): Binding {
  const app = Binding.forApp(new PolicyBook(settings));
  configurePropagation(app.runtime, settings.propagation);
  app.runtime.safeToRepeat = settings.safeToRepeat ?? app.runtime.safeToRepeat;
  instrumentLoaded(app.runtime);
  runningApps.add(app);
  return app;
}

import {
  Inject,
  Injectable,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import { instrumentClients, releaseClients } from '../instrument/registry.js';
import type { Binding } from './binding.js';
import { APP_BINDING } from './tokens.js';

/** Keeps the HTTP clients instrumented for as long as the app runs. */
@Injectable()
export class OutgoingMount implements OnApplicationBootstrap, OnApplicationShutdown {
  constructor(@Inject(APP_BINDING) private readonly app: Binding) {}

  /** A module may have set a dispatcher of its own while the app started. */
  onApplicationBootstrap(): void {
    instrumentClients(this.app.runtime);
  }

  /** The last of Nest's hooks: the server has closed, and its requests have drained. */
  onApplicationShutdown(): void {
    releaseClients(this.app.runtime);
  }
}

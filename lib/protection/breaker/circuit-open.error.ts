import { brand } from '../../errors/brand.js';
import { RefusalError } from '../../errors/errors.js';

export class CircuitOpenError extends RefusalError {
  constructor(dependency: string, retryAfterMs?: number) {
    super('CircuitOpenError', 'The circuit is open', 'circuitOpen', dependency, retryAfterMs);
  }
}

brand(CircuitOpenError, 'CircuitOpenError');

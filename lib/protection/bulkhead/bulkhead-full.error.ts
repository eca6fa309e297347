import { brand } from '../../errors/brand.js';
import { RefusalError } from '../../errors/errors.js';

export class BulkheadFullError extends RefusalError {
  constructor(dependency: string) {
    super('BulkheadFullError', 'The bulkhead is full', 'bulkheadFull', dependency, undefined);
  }
}

brand(BulkheadFullError, 'BulkheadFullError');

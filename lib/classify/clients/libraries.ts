import { has, type Row } from '../row.js';

const INVALID = { kind: 'permanent', yieldsTo: 'lastResponse' } as const;
const BULLMQ_ORDERS = 'UnrecoverableError DelayedError WaitingChildrenError';

/** Libraries that throw to say that the work must stop for good. */
export const LIBRARY_ERRORS: Row[] = [
  // This package
  { name: 'CallCancelledError', kind: 'permanent', aborted: true },
  { name: 'RetryConfigError', kind: 'permanent' },

  // BullMQ. A handler throws these to tell its worker what has become of the job.
  { name: BULLMQ_ORDERS, className: BULLMQ_ORDERS, message: /^bullmq:\w+$/, kind: 'permanent' },

  // Nest microservices
  { message: /^There is no matching message handler/, kind: 'permanent' },

  // Zod and Valibot, Joi and Yup, and Ajv. What they rejected may be the body of a 503.
  { name: 'ZodError $ZodError ValiError', ...INVALID },
  { name: 'ValidationError', only: has('isJoi', 'inner'), ...INVALID },
  { message: ['validation failed'], only: has('ajv'), ...INVALID },
];

import type { Row } from '../row.js';

/** Names that any code may throw. A client's fault that has one of them needs an earlier row. */
export const JAVASCRIPT_ERRORS: Row[] = [
  // node-redis gives its own neither a name nor a message.
  { name: 'TimeoutError', className: 'TimeoutError', kind: 'transient' },
  { name: 'TypeError ReferenceError SyntaxError RangeError URIError', kind: 'permanent' },
];

import { shared } from '../../settings/shared.js';
import type { Write } from './write.js';

/**
 * The writes that are being sent in a user's transaction, by the text of their statement. Whoever
 * watches the connection has its rollback take them back. If nobody does, they go on counting.
 */
export const sentAs = shared('sent-as', () => new Map<string, Write>());

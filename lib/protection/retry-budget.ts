export type { RetryBudget } from './budget/retry-budget.js';

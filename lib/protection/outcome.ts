/**
 * What an attempt says about its dependency.
 * - `failure`: a retryable error.
 * - `rejected`: an error that is not retryable. Like a success, it shows that the dependency answers.
 * - `ignored`: nothing. It was cancelled, lost to a hedge, cut short by its caller or never started.
 */
export type Outcome = 'success' | 'failure' | 'rejected' | 'ignored';

// Under Symbol.for, so that the ESM and CommonJS builds agree on them.

/** The app's `Binding`. Also the property under which an instance keeps it. */
export const APP_BINDING: unique symbol = Symbol.for('nestjs-retryable.app');
/** The `Binding` of a module that imports `forFeature`, and the property for that. */
export const FEATURE_BINDING: unique symbol = Symbol.for('nestjs-retryable.feature');
/** The options of `forRoot`, checked. */
export const RETRY_SETTINGS: unique symbol = Symbol.for('nestjs-retryable.settings');

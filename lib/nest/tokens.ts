// Under Symbol.for, so that the ESM and CommonJS builds agree on them.

/** The app's `Binding`. */
export const APP_BINDING: unique symbol = Symbol.for('nestjs-retryable.app');
/** The `Binding` of a module that imports `forFeature`. */
export const FEATURE_BINDING: unique symbol = Symbol.for('nestjs-retryable.feature');
/** The `BindingRef` for each of those, and the property under which an instance keeps it. */
export const APP_REF: unique symbol = Symbol.for('nestjs-retryable.app-ref');
export const FEATURE_REF: unique symbol = Symbol.for('nestjs-retryable.feature-ref');
/** The options of `forRoot`, checked. */
export const RETRY_SETTINGS: unique symbol = Symbol.for('nestjs-retryable.settings');

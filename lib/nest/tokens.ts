// Under Symbol.for, so that the ESM and CommonJS builds agree on them.

/** The app's `Binding`. */
export const APP_BINDING: unique symbol = Symbol.for('nestjs-retryable.app');
/** The `Binding` of a module that imports `forFeature`. */
export const FEATURE_BINDING: unique symbol = Symbol.for('nestjs-retryable.feature');
/** The `Slot` for each of those, and the property under which an instance keeps it. */
export const APP_SLOT: unique symbol = Symbol.for('nestjs-retryable.app-slot');
export const FEATURE_SLOT: unique symbol = Symbol.for('nestjs-retryable.feature-slot');
/** The options of `forRoot`, checked. */
export const RETRY_SETTINGS: unique symbol = Symbol.for('nestjs-retryable.settings');

/** Applies a method's decorators, listed from the top, as the TypeScript compiler would. */
export function decorate(prototype, name, decorators) {
  const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
  Object.defineProperty(prototype, name, Reflect.decorate(decorators, prototype, name, descriptor));
}

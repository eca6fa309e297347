import { RecordScope } from '../../engine/record-scope.js';
import { storage } from '../../engine/scope.js';

/** Covers a route's pipes as well as its handler. */
export class RouteScope extends RecordScope {
  handlerBegan = false;
}

export function noteHandlerBegan(): void {
  let scope = storage.getStore();
  while (scope && !('handlerBegan' in scope)) scope = scope.parent;
  if (scope) scope.handlerBegan = true;
}

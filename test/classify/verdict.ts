import { classify } from '../../lib/classify/classify.js';

/** Whether a POST that failed because of this error is shown to have had no effect. */
export function clearsWrite(cause: unknown): boolean {
  return classify({ config: { method: 'POST' }, cause }).write === undefined;
}

/** An error's classification, with `clearsWrite` beside it as `noEffect`. */
export const verdictOf = (error: unknown) => ({ ...classify(error), noEffect: clearsWrite(error) });

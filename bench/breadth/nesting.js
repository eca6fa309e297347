import { INTERFACES } from './interfaces.js';
import { bySize, expectEqual, perCall } from './timing.js';

const CALLS = 20_000;
const sizes = [1, 5, 50, 500];

function nested({ open, now, settle }, topOptions) {
  return async () => {
    const [top, inner] = [await open(topOptions), await open({})];
    const descend = (left, n) => (left === 0 ? now(n) : inner(() => descend(left - 1, n)));
    return bySize(sizes, (depth) =>
      perCall(CALLS, depth, async (n) =>
        expectEqual(await settle(top(() => descend(depth - 1, n))), n),
      ),
    );
  };
}

export const nesting = {
  title: 'Nested calls: ns per call, by depth',
  sizes,
  usual: 5,
  rows: Object.fromEntries(
    Object.entries(INTERFACES).flatMap(([name, form]) => [
      [name, nested(form, {})],
      [`${name}, deadline on top`, nested(form, { totalTimeout: '1m' })],
    ]),
  ),
};

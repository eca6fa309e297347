import fc from 'fast-check';
import { Queue } from '../../lib/protection/queue.js';

it('keeps the order of arrival, whoever leaves and however often it empties', () => {
  const steps = fc.array(fc.oneof(fc.constantFrom('join', 'shift'), fc.nat()), { size: 'large' });
  const property = fc.property(steps, (plan) => {
    const queue = new Queue<number>();
    const leaves: (() => void)[] = [];
    let expected: number[] = [];
    for (const step of plan) {
      if (typeof step === 'number') {
        leaves[step % leaves.length]?.();
        expected = expected.filter((member) => member !== step % leaves.length);
      } else if (step === 'join') {
        expected.push(leaves.length);
        leaves.push(queue.join(leaves.length));
      } else if (expected.length > 0) expect(queue.shift()).toBe(expected.shift());
      expect(queue.size).toBe(expected.length);
    }
  });
  fc.assert(property, { seed: 1 });
});

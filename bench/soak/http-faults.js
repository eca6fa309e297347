import { setTimeout as sleep } from 'node:timers/promises';
import { HttpException } from '@nestjs/common';

/** Longer than every time limit of the services. */
const HANG_MS = 1600;
const CHANCE_OF_EACH = 0.008;

function refuse(status, retryAfter) {
  return (response) => {
    if (retryAfter) response.setHeader('retry-after', retryAfter);
    throw new HttpException('chaos', status);
  };
}

const FAULTS = {
  reset: ({ socket }) => socket?.resetAndDestroy(),
  hang: () => sleep(HANG_MS),
  429: refuse(429),
  503: refuse(503),
  '503 with Retry-After': refuse(503, '0'),
};
export const ANY_FAULT = Object.keys(FAULTS);

/** Now and then, does one of `kinds` to a response of node:http. */
export async function strike(chaos, response, kinds) {
  const kind = chaos.draw(kinds, CHANCE_OF_EACH);
  if (kind === undefined) return;
  chaos.occurred[kind]++;
  await FAULTS[kind](response);
}

import { createHash } from 'node:crypto';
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

/** Draws the faults from one seed, and counts them. */
export class Chaos {
  #draws = 0;
  occurred = Object.fromEntries(
    [...ANY_FAULT, 'client disconnect', 'restart', 'refused connection'].map((kind) => [kind, 0]),
  );

  constructor(seed) {
    this.seed = seed;
  }

  random() {
    return (
      createHash('sha256').update(`${this.seed} ${this.#draws++}`).digest().readUInt32BE() / 2 ** 32
    );
  }

  pick(choices) {
    return choices[Math.floor(this.random() * choices.length)];
  }

  /** Now and then, does one of `kinds` to a response of node:http. */
  async strike(response, kinds) {
    const kind = kinds[Math.floor(this.random() / CHANCE_OF_EACH)];
    if (kind === undefined) return;
    this.occurred[kind]++;
    await FAULTS[kind](response);
  }
}

import { test } from 'node:test';
import { assertJobIsRetried } from './job.mjs';

void test('a job fails once, and then runs', (t) => assertJobIsRetried(t));

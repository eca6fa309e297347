// Nest 12 is the project's own. Nest 10 and 11 are those of test/older-nest, beside a copy of the build.
import { cpSync } from 'node:fs';
import { createRequire } from 'node:module';

export const MAJORS = ['10', '11', '12'];

const root = new URL('../../', import.meta.url);
const folderOf = (major) => (major === '12' ? root : new URL(`test/older-nest/${major}/`, root));

export const requireFor = (major) => createRequire(new URL('package.json', folderOf(major)));

export function installBuild(major) {
  if (folderOf(major) === root) return;
  const target = new URL('node_modules/nestjs-retryable/', folderOf(major));
  for (const name of ['package.json', 'dist']) {
    cpSync(new URL(name, root), new URL(name, target), { recursive: true });
  }
}

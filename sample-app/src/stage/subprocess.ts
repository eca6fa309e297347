import { fork } from 'node:child_process';
import { once } from 'node:events';

export interface Subprocess {
  url: string;
  /** Ends it with SIGKILL, which gives it no chance to tidy up. */
  kill(): Promise<void>;
}

/** Starts a program, and waits until it has called `announce`. */
export async function startSubprocess(
  program: URL,
  args: string[] = [],
  execArgv: string[] = [],
): Promise<Subprocess> {
  const child = fork(program, args, { execArgv });
  const exited = once(child, 'exit');
  const url = await new Promise<string>((resolve, reject) => {
    child.once('message', resolve);
    exited.then(() => reject(new Error(`${program.pathname} ended at start-up`)), reject);
  });
  return {
    url,
    async kill() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}

/** Tells the parent where this process listens, and ties this process's life to the parent's. */
export function announce(url: string): void {
  process.on('disconnect', () => process.exit());
  process.send!(url, (error: Error | null) => error && process.exit());
}

import { spawn, type ChildProcess, type SpawnOptions } from 'node:child_process';
import { rmSync } from 'node:fs';

export interface TestServer {
  url: string;
  port: number;
  /** Ends the server for good and deletes its data. */
  stop(): Promise<void>;
  /** Crashes the server. Its data stays. */
  kill(): Promise<void>;
  /** Crashes the server if it is running, then starts it on the same port and data. */
  restart(): Promise<void>;
}

interface Program {
  url: string;
  port: number;
  directory: string;
  command: string;
  args: string[];
  options?: SpawnOptions;
  /** What the program prints once it takes connections. */
  ready: RegExp;
  /** Gets the match of `ready`, for a program that picks its own port. */
  onReady?: (match: RegExpExecArray) => void;
  crashSignal: NodeJS.Signals;
  /** How to get the program. */
  install: string;
}

export async function startServerProcess(program: Program): Promise<TestServer> {
  const { url, port, directory, command, args, options, ready, crashSignal, install } = program;
  let child: ChildProcess | undefined;
  let closed: Promise<unknown> | undefined;

  async function kill() {
    child?.kill(crashSignal);
    await closed;
  }

  async function restart() {
    await kill();
    const started = spawn(command, args, { ...options, cwd: directory });
    child = started;
    closed = new Promise((resolve) => started.once('close', resolve));
    await new Promise<void>((resolve, reject) => {
      let output: string | undefined = '';
      const read = (chunk: Buffer) => {
        const match = output !== undefined && ready.exec((output += chunk.toString()));
        if (!match) return;
        output = undefined;
        program.onReady?.(match);
        resolve();
      };
      started.stdout!.on('data', read);
      started.stderr!.on('data', read);
      started.on('error', (cause) =>
        reject(new Error(`Could not run ${command}. Install it with: ${install}`, { cause })),
      );
      started.on('close', () => reject(new Error(`${command} ended at start-up:\n${output}`)));
    });
  }

  async function stop() {
    await kill();
    rmSync(directory, { recursive: true, force: true });
  }

  await restart().catch(async (error: unknown) => {
    await stop();
    throw error;
  });
  return { url, port, stop, kill, restart };
}

import { mkdtempSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort } from './free-port.js';
import { startServerProcess, type TestServer } from './server-process.js';

// The wrapper in /usr/sbin runs only for root and the system's own RabbitMQ user.
const SERVER = '/usr/lib/rabbitmq/bin/rabbitmq-server';
const INSTALL = 'apt-get install rabbitmq-server';

/** Erlang's port mapper. Left to itself, the broker starts one as a daemon that outlives it. */
async function startPortMapper(): Promise<TestServer> {
  const port = await freePort();
  return startServerProcess({
    url: `tcp://127.0.0.1:${port}`,
    port,
    directory: mkdtempSync(join(tmpdir(), 'retryable-epmd-')),
    command: 'epmd',
    args: ['-d', '-address', '127.0.0.1', '-port', String(port)],
    ready: /epmd running/,
    crashSignal: 'SIGKILL',
    install: INSTALL,
  });
}

/** Durable queues and their confirmed, persistent messages outlive `kill()`. */
export async function startRabbitMq(): Promise<TestServer> {
  const mapper = await startPortMapper();
  const port = await freePort();
  const directory = mkdtempSync(join(tmpdir(), 'retryable-rabbitmq-'));
  const file = (name: string, text: string) => {
    writeFileSync(join(directory, name), text);
    return join(directory, name);
  };
  const env = {
    PATH: process.env.PATH,
    HOME: directory,
    LANG: 'C.UTF-8',
    ERL_EPMD_PORT: String(mapper.port),
    RABBITMQ_NODENAME: 'test@localhost',
    RABBITMQ_DIST_PORT: String(await freePort()),
    RABBITMQ_CONF_ENV_FILE: file('rabbitmq-env.conf', ''),
    RABBITMQ_CONFIG_FILE: file('rabbitmq.conf', `listeners.tcp.1 = 127.0.0.1:${port}\n`),
    RABBITMQ_ENABLED_PLUGINS_FILE: file('enabled_plugins', '[].\n'),
    RABBITMQ_MNESIA_BASE: join(directory, 'data'),
    RABBITMQ_LOG_BASE: directory,
    RABBITMQ_LOGS: '-',
    // Schedulers that spin while idle would take the CPU from the tests.
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none',
    // The script then becomes the broker instead of its parent, so a kill reaches the broker.
    RUNNING_UNDER_SYSTEMD: 'true',
  };
  const broker = await startServerProcess({
    url: `amqp://127.0.0.1:${port}`,
    port,
    directory,
    command: SERVER,
    args: [],
    options: { env },
    ready: /Server startup complete/,
    crashSignal: 'SIGKILL',
    install: INSTALL,
  }).catch(async (error: unknown) => {
    await mapper.stop();
    throw error;
  });
  return { ...broker, stop: () => broker.stop().finally(() => mapper.stop()) };
}

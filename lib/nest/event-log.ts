import { Logger } from '@nestjs/common';
import type { Runtime } from '../context/runtime.js';
import { LineRation } from './log/line-ration.js';
import { lineFor, type Topic } from './log/lines.js';
import { LogWindow } from './log/log-window.js';
import { adviceFor, SafetyAdvice } from './log/safety-advice.js';

/** Writes an app's events to Nest's logger, a few lines a second at most. */
export function logEvents(runtime: Runtime): void {
  const logger = new Logger('Retryable');
  const advice = new SafetyAdvice(logger);
  const rations: Record<Topic, LineRation> = {
    progress: new LineRation(logger, 'log'),
    failures: new LineRation(logger, 'warn'),
    dependencies: new LineRation(logger, 'warn'),
    deadLetters: new LineRation(logger, 'error'),
  };
  const window = new LogWindow(() => {
    for (const each of [advice, ...Object.values(rations)]) each.summarize();
  });

  runtime.events.listen((event) => {
    const said = lineFor(event);
    const advised = event.type === 'stopped' && adviceFor(event);
    if (!said && !advised) return;
    window.advance();
    if (said && !rations[said[0]].write(said[1])) window.endInTime();
    if (advised && !advice.give(advised, event)) window.endInTime();
  });

  // After its shutdown hooks Nest ends the process by a signal, which runs no 'exit' listener.
  runtime.onClose(() => window.end());
}

import type { Link } from '@opentelemetry/api';
import { classify } from '../classify/classify.js';
import { summarize } from '../classify/summary.js';
import type { JobTracer } from '../telemetry/job-tracer.js';

type Api = typeof import('@opentelemetry/api');

/** W3C's `traceparent`. */
const SAVED = /^00-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})$/;

/** Each attempt is a trace of its own, with a link: it may come days after the call. */
export function jobSpans({ trace, SpanKind, SpanStatusCode }: Api): JobTracer {
  return {
    save() {
      const context = trace.getActiveSpan()?.spanContext();
      if (!context || !trace.isSpanContextValid(context)) return undefined;
      return `00-${context.traceId}-${context.spanId}-${context.traceFlags.toString(16).padStart(2, '0')}`;
    },

    run(name, id, saved, work) {
      const attributes = { 'messaging.operation.type': 'process', 'messaging.message.id': id };
      const options = { kind: SpanKind.CONSUMER, root: true, links: linksTo(saved), attributes };
      return trace.getTracer('nestjs-retryable').startActiveSpan(name, options, async (span) => {
        try {
          return await work();
        } catch (error) {
          span.setAttribute('error.type', summarize(error, classify(error)).name);
          span.setStatus({ code: SpanStatusCode.ERROR });
          throw error;
        } finally {
          span.end();
        }
      });
    },
  };
}

function linksTo(saved: unknown): Link[] {
  const [, traceId, spanId, flags] = (typeof saved === 'string' && SAVED.exec(saved)) || [];
  if (!traceId) return [];
  return [{ context: { traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true } }];
}

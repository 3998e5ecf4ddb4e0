import { messageOf } from './errors';
import { outside } from './parts';
import { now } from './time';
import type { Hooks, Logger, Span, TracerProvider } from './types';

const clientKind = 2;
const errorStatus = 2;

type Attributes = Record<string, string | number | undefined>;

/** Calls the application's logger, hooks and tracer. A logger or a hook that throws fails no call. */
export class Observer {
  readonly #tracer;
  readonly #warnedAt = new Map<string, number>();

  constructor(private readonly logger: Logger, readonly hooks: Hooks, provider?: TracerProvider) {
    this.#tracer = provider?.getTracer('@corral-cache/client');
  }

  get traces(): boolean {
    return this.#tracer !== undefined;
  }

  warn(message: string): void {
    // There is nowhere left to report a logger's own failure.
    attempt(() => this.logger.warn(`corral: ${message}`), () => undefined);
  }

  /** Logs one of a fixed set of problems, at most every ten seconds. */
  warnSeldom(problem: string, cause: unknown): void {
    if (now() - (this.#warnedAt.get(problem) ?? -Infinity) < 10_000) return;
    this.#warnedAt.set(problem, now());
    this.warn(`${problem}: ${messageOf(cause)}`);
  }

  /** Runs a function, which may be async, for its effect. */
  guard(callback: () => unknown): void {
    attempt(callback, (error) => this.warnSeldom('a callback threw', error));
  }

  span<T>(name: string, attributes: Attributes, work: (span?: Span) => Promise<T>): Promise<T> {
    if (!this.#tracer) return work();
    const kind = 'rpc.system' in attributes ? clientKind : undefined;
    return this.#tracer.startActiveSpan(name, { kind, attributes }, async (span: Span) => {
      try {
        return await work(span);
      } catch (error) {
        span.setStatus({ code: errorStatus, message: messageOf(error) });
        throw error;
      } finally {
        span.end();
      }
    });
  }
}

/** No loader waits for the callback, so what it reads is no part. Its promise may be a library's, or another realm's. */
function attempt(callback: () => unknown, failed: (error: unknown) => void): void {
  try {
    const result = outside(callback);
    if (typeof result === 'object' && result !== null) Promise.resolve(result).catch(failed);
  } catch (error) {
    failed(error);
  }
}

export function traceparent(span: Span): string {
  const { traceId, spanId, traceFlags } = span.spanContext();
  return `00-${traceId}-${spanId}-0${traceFlags & 1}`;
}

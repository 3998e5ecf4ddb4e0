import { status, type ServiceError } from '@grpc/grpc-js';
import { CorralError, type ErrorCode } from '../errors';
import { Scope, type ItemError } from '../wire';

const scopes: Record<string, Scope | undefined> = { key: Scope.SCOPE_KEY, server: Scope.SCOPE_SERVER, store: Scope.SCOPE_STORE };
const awayCodes = [status.UNAVAILABLE, status.RESOURCE_EXHAUSTED, status.DEADLINE_EXCEEDED, status.CANCELLED, status.INTERNAL, status.UNKNOWN];

/** The failure of a call, or of an item in a batch, with what is known of its reach. */
export class Fault extends CorralError {
  /** The service is at fault, and not the request. */
  readonly away: boolean;
  /** A proxy turned this one request down. gRPC gives the HTTP status only in its text. */
  readonly rejected: boolean;
  readonly ofKey: boolean;
  readonly ofServer: boolean;
  /** The request never left this process. */
  readonly unsent: boolean;

  constructor(readonly status: status, details: string, readonly scope = Scope.SCOPE_UNSPECIFIED) {
    const http = /^Received HTTP status code (400|411|413|414|422|431)/.exec(details)?.[1];
    super(codeOf(status, details, http), details);
    this.away = this.code === 'unavailable';
    this.rejected = http !== undefined;
    this.ofKey = scope === Scope.SCOPE_KEY;
    this.ofServer = scope === Scope.SCOPE_SERVER;
    this.unsent = details.startsWith('No connection established');
  }

  get overloaded(): boolean {
    return this.status === status.RESOURCE_EXHAUSTED;
  }

  /** The batch's reply was too full for this item's value. */
  get leftOut(): boolean {
    return this.status === status.OUT_OF_RANGE;
  }

  /** A write failed because of what it carried, so an invalidation of its key can still succeed. */
  get ofValue(): boolean {
    return this.code === 'too-large' || this.status === status.INVALID_ARGUMENT || (this.overloaded && !this.ofServer);
  }
}

function codeOf(code: status, details: string, http?: string): ErrorCode {
  if (http === '413' || (code === status.INVALID_ARGUMENT && details.startsWith('value'))) return 'too-large';
  if (code === status.ABORTED) return 'in-doubt';
  return !http && awayCodes.includes(code) ? 'unavailable' : 'refused';
}

export function callFault(error: ServiceError): Fault {
  return new Fault(error.code, error.details, scopes[String(error.metadata.get('corral-scope')[0])]);
}

export const unavailable = (why: string) => new Fault(status.UNAVAILABLE, why);
export const inDoubt = (why: string) => new Fault(status.ABORTED, why);
export const tooLarge = (bytes: number) => new Fault(status.INVALID_ARGUMENT, `value has ${bytes} bytes, which is too many`);

export function isAway(error: unknown): error is Fault {
  return error instanceof Fault && error.away;
}

/** Turns a Fault into a value, for `catch`. */
export function asFault(error: unknown): Fault {
  if (error instanceof Fault) return error;
  throw error;
}

function itemFault(error?: { code: status } & Omit<ItemError, 'code'>): Fault {
  return new Fault(error?.code ?? status.INTERNAL, error?.message ?? 'no result', error?.scope);
}

/** Returns each item's reply or fault. */
export function itemsOf<T>(reply: { results: { response?: T; error?: ItemError }[] }, asked: number): (T | Fault)[] {
  if (reply.results.length !== asked) throw new Fault(status.INTERNAL, `${reply.results.length} results for ${asked} requests`);
  return reply.results.map(({ response, error }) => response ?? itemFault(error));
}

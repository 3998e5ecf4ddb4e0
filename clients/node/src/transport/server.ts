import { Client, Metadata, connectivityState, type ChannelOptions, type ServiceError } from '@grpc/grpc-js';
import type { SecureContext } from 'node:tls';
import { traceparent, type Observer } from '../observer';
import { afterAwake, now, onAbort } from '../time';
import type { Span } from '../types';
import { rpc, type Method } from '../wire';
import { callFault, unavailable, type Fault } from './fault';
import { Sockets } from './sockets';
import type { FallbackTally } from './tally';

/** How long a server that failed a call is tried last. */
const shunMs = 1000;
/** This is also how many timeouts a new connection has for its handshake. */
const probesPerDial = 5;

// There are no keepalive pings and no deadlines: their timers would blame the server for a blocked event loop.
const channelOptions: ChannelOptions = {
  'grpc.max_receive_message_length': 64 << 20,
  'grpc-node.flow_control_window': 4 << 20,
  'grpc.initial_reconnect_backoff_ms': 50,
  'grpc.max_reconnect_backoff_ms': 1000,
  'grpc.use_local_subchannel_pool': 1,
  'grpc.enable_retries': 0,
  'grpc.enable_channelz': 0,
  'grpc.enable_http_proxy': 0,
};

export interface Dialling {
  secureContext?: SecureContext;
  headers: Record<string, string>;
  fellBack: FallbackTally;
  timeoutMs: number;
  observer: Observer;
}

export interface Limits {
  /** How long the server may rightly take, beyond the usual. */
  waitMs?: number;
  signal?: AbortSignal;
  /** Marks a call of the client's own upkeep, which is not traced and takes at most this long. */
  upkeepMs?: number;
}

/** An open call. */
interface Open {
  cancel(): void;
  frozen(): void;
}

/** One member of a fleet. */
export class Server {
  frozen = false;
  probing = false;
  #client: Client;
  #failedAt = -Infinity;
  #failedProbes = 0;
  #answers = 0;
  #answersSeen = 0;
  #closed = false;
  readonly #open = new Set<Open>();
  readonly #sockets: Sockets;

  /** @param authority The name that TLS verifies. */
  constructor(readonly target: string, private readonly authority: string, private readonly dialling: Dialling) {
    this.#sockets = new Sockets(authority.replace(/^\[|\]?(:\d+)?$/g, ''), dialling.secureContext);
    this.#client = this.#dial();
  }

  get busy(): boolean {
    return this.#open.size > 0;
  }

  get shunned(): boolean {
    return now() - this.#failedAt < shunMs || this.#state === connectivityState.TRANSIENT_FAILURE;
  }

  shun(): void {
    this.#failedAt = now();
  }

  /** Dials again without the usual pause, if the last try failed. */
  reconnect(): void {
    if (this.#state === connectivityState.TRANSIENT_FAILURE) this.#redial();
  }

  call<Request, Reply>(method: Method<Request, Reply>, request: Request, limits: Limits = {}): Promise<Reply> {
    const { observer, timeoutMs } = this.dialling;
    if (limits.upkeepMs) return this.#send(method, request, limits.upkeepMs);
    // A frozen server is caught by its probe. This limit is for one that is merely slow.
    const limitMs = this.frozen ? timeoutMs : (limits.waitMs ?? 0) + 5 * timeoutMs;
    return observer.span(method.path.slice(1), { 'rpc.system': 'grpc' }, (span) => this.#send(method, request, limitMs, limits.signal, span));
  }

  /** Opens a stream, and returns what closes it. A frozen server's stream stays open. */
  stream<Request, Reply>(
    method: Method<Request, Reply>,
    request: Request,
    on: { reply: (reply: Reply) => void; end: (fault?: Fault) => void; frozen: () => void },
  ): () => void {
    const call = this.#client.makeServerStreamRequest(method.path, method.serialize, method.deserialize, request, this.#metadata());
    const open = { cancel: () => call.cancel(), frozen: on.frozen };
    const end = (error?: ServiceError) => this.#open.delete(open) && on.end(error && callFault(error));
    this.#open.add(open);
    call.on('data', (reply: Reply) => {
      this.#answers++;
      if (this.#open.has(open)) on.reply(reply);
    });
    call.on('error', end).on('end', end);
    return () => this.#open.delete(open) && call.cancel();
  }

  /** Tells a frozen server from one whose calls are rightly slow: if it answers none of them, it is probed. */
  watch(othersInDoubt: boolean): void {
    const silent = this.#answers === this.#answersSeen;
    this.#answersSeen = this.#answers;
    if (!this.probing && (this.frozen || (silent && (this.busy || othersInDoubt)))) void this.#probe();
  }

  close(): void {
    this.#closed = true;
    for (const open of this.#open) open.cancel();
    this.#client.close();
    this.#sockets.destroy();
  }

  get #state(): connectivityState {
    return this.#client.getChannel().getConnectivityState(false);
  }

  #dial(): Client {
    return new Client(this.target, this.#sockets, { ...channelOptions, 'grpc.default_authority': this.authority });
  }

  /** Calls that are under way keep the old connection. */
  #redial(): void {
    this.#client.close();
    this.#client = this.#dial();
  }

  #metadata(span?: Span, fallbacks = 0): Metadata {
    const metadata = new Metadata();
    for (const [name, value] of Object.entries(this.dialling.headers)) metadata.set(name, value);
    if (span) metadata.set('traceparent', traceparent(span));
    if (fallbacks > 0) metadata.set('corral-fallbacks', String(fallbacks));
    return metadata;
  }

  #send<Request, Reply>(method: Method<Request, Reply>, request: Request, limitMs: number, signal?: AbortSignal, span?: Span) {
    return new Promise<Reply>((resolve, reject) => {
      signal?.throwIfAborted();
      if (this.#closed) throw unavailable(`${this.target} is no longer used`);
      const { fellBack } = this.dialling;
      const fallbacks = method.path.startsWith('/corral.') ? fellBack.take() : 0;
      const finish = () => {
        stopTimer();
        stopListening();
        return this.#open.delete(open);
      };
      const abandon = (error: Error) => {
        finish();
        reject(error);
        call.cancel();
      };
      const call = this.#client.makeUnaryRequest(method.path, method.serialize, method.deserialize, request, this.#metadata(span, fallbacks), (error, reply) => {
        if (error) fellBack.add(fallbacks);
        if (!finish()) return;
        this.#answers++;
        if (error) reject(callFault(error));
        else resolve(reply as Reply);
      });
      const silent = () => abandon(unavailable(`${this.target} does not answer`));
      const open = { cancel: silent, frozen: silent };
      const stopTimer = afterAwake(limitMs, silent);
      const stopListening = onAbort(signal, () => abandon(signal?.reason as Error));
      this.#open.add(open);
    });
  }

  /** Any answer will do, even a refusal. */
  async #probe(): Promise<void> {
    const { timeoutMs, observer } = this.dialling;
    const before = this.#answers;
    this.probing = true;
    await this.#send(rpc.probe, undefined, timeoutMs).catch(() => undefined);
    this.probing = false;
    const wasFrozen = this.frozen;
    if (this.#closed) return;
    this.frozen = this.#answers === before;
    if (this.frozen && !this.busy && ++this.#failedProbes % probesPerDial === 0) {
      // Its host may have vanished, and TCP takes minutes to find that out.
      this.#sockets.destroy();
      this.#redial();
    }
    if (this.frozen && !wasFrozen) {
      observer.warn(`${this.target} has not answered for ${timeoutMs} ms`);
      for (const open of [...this.#open]) open.frozen();
    }
  }
}

import Valkey, { AbstractConnector } from 'iovalkey';
import { connect as connectTcp, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { onAbort } from '../time';
import type { Address } from '../transport/address';
import type { Access } from './url';

const watchesPerTimeout = 4;
/** A connection with commands open makes progress if it answers one, or brings this many bytes. */
const progressBytes = 64 << 10;

/** One socket, and a Valkey client that cannot make another. What INFO has said on it holds for all its answers. */
export class Connection {
  /** Why it closed. */
  error?: Error;
  readonly #socket: Socket;
  readonly #valkey: Valkey;
  #open = 0;
  #answers = 0;

  private constructor(address: Address, access: Access, timeoutMs: number, signal: AbortSignal) {
    const tls = access.tls?.();
    const host = 'host' in address ? address.host : 'localhost';
    const plain = connectTcp('socket' in address ? { path: address.socket } : address).unref();
    const socket = (this.#socket = tls ? connectTls({ host, servername: isIP(host) ? undefined : host, ...tls, socket: plain }).unref() : plain);
    socket.on('error', (error: Error) => (this.error ??= error));
    this.#valkey = new Valkey({
      Connector: class extends AbstractConnector {
        constructor() {
          super(0);
        }

        connect() {
          return Promise.resolve(socket);
        }
      },
      retryStrategy: () => null,
      enableReadyCheck: false,
      connectTimeout: 0,
    }).on('error', () => undefined);

    // Counting turns of a timer, and not the time, leaves out the time that the event loop was blocked.
    let seen = 0;
    let stalls = 0;
    const watching = setInterval(() => {
      const progress = socket.bytesRead + this.#answers * progressBytes;
      if (this.#open === 0 || progress - seen >= progressBytes) [seen, stalls] = [progress, 0];
      else if (++stalls === watchesPerTimeout) this.close(new Error(`no answer within ${timeoutMs} ms`));
    }, timeoutMs / watchesPerTimeout).unref();
    const stopListening = onAbort(signal, () => this.close());
    socket.once('close', () => {
      this.error ??= new Error('the connection has closed');
      clearInterval(watching);
      stopListening();
    });
  }

  /** Runs work on a new connection, which lasts no longer than that or the signal. */
  static async use<T>(address: Address, access: Access, timeoutMs: number, signal: AbortSignal, work: (connection: Connection) => Promise<T>): Promise<T> {
    const connection = new Connection(address, access, timeoutMs, signal);
    try {
      if (access.username || access.password) await connection.ask('auth', access.username || 'default', access.password ?? '');
      if (access.database) await connection.ask('select', String(access.database));
      return await work(connection);
    } finally {
      connection.close();
    }
  }

  close(error = new Error('the connection has closed')): void {
    this.error ??= error;
    this.#socket.destroy();
  }

  /** Runs a command of the reader's own upkeep. */
  async ask(command: string, ...args: string[]): Promise<unknown> {
    const reply = await this.#count(this.#valkey.call(command, args));
    if (reply instanceof Error) throw this.error ?? reply;
    return reply;
  }

  async info(): Promise<Partial<Record<string, string>>> {
    const sections = await Promise.all([this.ask('info', 'server'), this.ask('info', 'replication')]);
    return Object.fromEntries([...sections.join('\n').matchAll(/^(\w+):(.*)/gm)].map(([, name, value]) => [name, value]));
  }

  /** A lone read leaves at once, unless its caller is about to ask for more. */
  record(name: string, more = false): Promise<(Buffer | null)[] | Error> {
    if (more || this.#open > 0) this.#gather();
    return this.#count(this.#valkey.hmgetBuffer(name, 'm', 'v', 'V'));
  }

  scores(ledger: string, members: string[]): Promise<(string | null)[] | Error> {
    this.#gather();
    return this.#count(this.#valkey.zmscore(ledger, members));
  }

  /** Lets the commands of concurrent callers share a system call. */
  #gather(): void {
    if (this.#socket.writableCorked) return;
    this.#socket.cork();
    process.nextTick(() => this.#socket.uncork());
  }

  #count<T>(reply: Promise<T>): Promise<T | Error> {
    this.#open++;
    return reply.then(this.#answered, this.#answered<Error>);
  }

  readonly #answered = <T>(reply: T): T => {
    this.#open--;
    this.#answers++;
    return reply;
  };
}

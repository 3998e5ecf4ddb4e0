import { lookup } from 'node:dns/promises';
import { isIP } from 'node:net';
import { now, race } from '../time';
import { joinHostPort, type Address } from './address';
import { Server, type Dialling } from './server';

const lookupEveryMs = 5000;
const lookupAtMostEveryMs = 250;

async function lookupAll(host: string): Promise<string[]> {
  return (await lookup(host, { all: true })).map(({ address }) => address);
}

/**
 * The servers behind a list of addresses. Each has a channel of its own, since a gRPC balancer would send a
 * frozen server its share of the calls, and look a name up again only after losing a connection.
 */
export class Members {
  all: Server[] = [];
  /** Set until the names have been looked up once. */
  starting?: Promise<unknown>;
  /** Servers that no name stands for any more, while they still have calls. */
  #retired: Server[] = [];
  readonly #known: Server[][];
  readonly #watching: NodeJS.Timeout;
  #lookupAt = 0;
  #turn = Math.floor(Math.random() * 1024);
  #closed = false;

  constructor(
    private readonly addresses: Address[],
    private readonly dialling: Dialling,
    private readonly servername?: string,
    private readonly lookupHost = lookupAll,
  ) {
    this.#known = addresses.map(() => []);
    this.starting = this.#lookUp().then(() => (this.starting = undefined));
    this.#watching = setInterval(() => this.#watch(), Math.min(dialling.timeoutMs / 4, lookupAtMostEveryMs)).unref();
  }

  /** Lists the servers to try: the sound ones, from the preferred or else a different one each time, then the shunned. */
  inOrder(prefer?: Server, frozenToo = false): Server[] {
    const awake = this.all.filter((server) => !server.frozen);
    if (awake.length < 2) return awake.length === 0 && frozenToo ? this.all : awake;
    const sound = awake.filter((server) => !server.shunned);
    const turn = prefer && sound.includes(prefer) ? sound.indexOf(prefer) : this.#turn++;
    return [sound, awake.filter((server) => !sound.includes(server))].flatMap((some) => some.map((_, i) => some[(turn + i) % some.length]));
  }

  /** Has the servers dialled, and their names looked up, without the usual pause. */
  reconnect(): void {
    for (const server of this.all) server.reconnect();
    this.#lookupAt = Math.min(this.#lookupAt, this.#lookupAt === Infinity ? Infinity : now() + lookupAtMostEveryMs);
  }

  close(): void {
    this.#closed = true;
    clearInterval(this.#watching);
    for (const server of [...this.all.splice(0), ...this.#retired]) server.close();
  }

  #watch(): void {
    // While one is in doubt so are the idle others, or a caller would find them frozen one after another.
    const inDoubt = this.all.some((server) => server.probing && !server.frozen);
    for (const server of this.#retired) if (!server.busy) server.close();
    this.#retired = this.#retired.filter((server) => server.busy);
    for (const server of [...this.all, ...this.#retired]) server.watch(inDoubt);
    if (now() >= this.#lookupAt) void this.#lookUp();
  }

  async #lookUp(): Promise<void> {
    this.#lookupAt = Infinity;
    await Promise.all(this.addresses.map(async (address, i) => {
      const targets = await this.#targets(address);
      // A name that fails to resolve keeps the servers that it had.
      if (targets.length === 0 || this.#closed) return;
      const authority = this.servername ?? ('socket' in address ? 'localhost' : joinHostPort(address.host, address.port));
      const old = this.#known[i];
      this.#known[i] = targets.map((target) => old.find((server) => server.target === target) ?? new Server(target, authority, this.dialling));
      this.#retired.push(...old.filter((server) => !targets.includes(server.target)));
      this.all = this.#known.flat();
    })).catch((error: unknown) => this.dialling.observer.warnSeldom('cannot connect to a server', error));
    this.#lookupAt = now() + (this.all.length > 0 ? lookupEveryMs : lookupAtMostEveryMs);
  }

  async #targets(address: Address): Promise<string[]> {
    if ('socket' in address) return [`unix:${address.socket}`];
    try {
      const hosts = isIP(address.host) ? [address.host] : await race(this.lookupHost(address.host), undefined, now() + 2 * this.dialling.timeoutMs);
      return [...new Set(hosts)].map((host) => `ipv${host.includes(':') ? 6 : 4}:${joinHostPort(host, address.port)}`);
    } catch (error) {
      this.dialling.observer.warnSeldom(`cannot look up ${address.host}`, error);
      return [];
    }
  }
}

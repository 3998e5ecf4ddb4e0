import slotOf from 'cluster-key-slot';
import type { Core } from '../core';
import { backoff, deferred, now, race, sleep } from '../time';
import type { Address } from '../transport/address';
import { Connection } from './connection';
import { Problem, isDenial, replyCode, type Notices } from './notices';
import type { StoreNames } from './store-names';
import type { Target } from './url';
import type { Vouchers } from './vouchers';

const checkEveryMs = 1000;
const minPauseMs = 50;
const longestFindPauseMs = 2000;

/** Wakes a loop that may be busy. */
class Bell {
  #rung = deferred();

  ring(): void {
    this.#rung.resolve();
  }

  /** Waits at least shortestMs, and then for the bell, until longestMs. */
  async wait(signal: AbortSignal, shortestMs: number, longestMs = Infinity): Promise<void> {
    const until = now() + longestMs;
    await sleep(shortestMs, signal);
    await race(this.#rung.promise, signal, until).catch(() => undefined);
    this.#rung = deferred();
  }
}

/** The address of a primary. */
interface Node {
  address: Address;
  /** Set while the last check found a primary: the connection, and the process that INFO showed on it. */
  link?: { connection: Connection; process: string };
  check: Bell;
  stop: AbortController;
}

interface Range {
  first: number;
  last: number;
  address: Address;
}

/** Finds, dials and checks the primaries, so that no caller waits for that. A wrong route is safe: it is not vouched for, or answers MOVED. */
export class Primaries {
  #nodes = new Map<string, Node>();
  #routes: (Range & { node: Node })[] = [];
  readonly #find = new Bell();

  constructor(
    private readonly core: Core,
    private readonly target: Target,
    private readonly names: StoreNames,
    private readonly vouchers: Vouchers,
    private readonly notices: Notices,
  ) {}

  /** Returns undefined unless the name may be read directly. */
  connectionFor(name: string): Connection | undefined {
    const link = this.#nodeOf(name)?.link;
    return link && !link.connection.error && this.vouchers.current.primaries.includes(link.process) ? link.connection : undefined;
  }

  /** Looks into the failure of a read. */
  failed(name: string, error: Error): void {
    if (isDenial(error)) this.connectionFor(name)?.close(error);
    if (replyCode(error) === 'MOVED') this.#find.ring();
    else this.#nodeOf(name)?.check.ring();
  }

  doubt(): void {
    this.#find.ring();
    for (const node of this.#nodes.values()) node.check.ring();
  }

  /** The pause between two searches grows for as long as the primaries stay in doubt. */
  async follow(): Promise<void> {
    const { signal } = this.core.life;
    for (let turn = 0, doubts = 0; !signal.aborted; turn++) {
      const pause = backoff(doubts++, 100, longestFindPauseMs);
      const start = now();
      try {
        this.#install(await this.#search(turn));
      } catch (error) {
        await sleep(this.#note(error, pause, signal), signal);
        continue;
      }
      await this.#find.wait(signal, pause);
      if (now() - start > pause + longestFindPauseMs) doubts = 0;
    }
  }

  #note(error: unknown, pauseMs: number, signal: AbortSignal): number {
    return signal.aborted ? 0 : this.notices.note(error, pauseMs);
  }

  #nodeOf(name: string): Node | undefined {
    if (this.#routes.length === 1) return this.#routes[0].node;
    const slot = slotOf(name);
    return this.#routes.find(({ first, last }) => first <= slot && slot <= last)?.node;
  }

  /** Each search starts with another seed, since one may answer with old news. */
  async #search(turn: number): Promise<Range[]> {
    const { target, core: { settings, life } } = this;
    const seeds = [...target.seeds, ...(this.#nodes.size > 1 ? [...this.#nodes.values()].map((node) => node.address) : [])];
    for (let i = 0; ; i++) {
      const seed = seeds[(turn + i) % seeds.length];
      try {
        return await Connection.use(seed, target.sentinel ?? target, settings.timeoutMs, life.signal, (connection) => this.#ask(connection, seed));
      } catch (error) {
        if (i === seeds.length - 1 || life.signal.aborted) throw error;
      }
    }
  }

  async #ask(connection: Connection, seed: Address): Promise<Range[]> {
    const whole = (address: Address) => [{ first: 0, last: 16383, address }];
    const nobody = new Problem('the Valkey URL leads to no primary', true);
    if (this.target.sentinel) {
      const named = (await connection.ask('sentinel', 'get-master-addr-by-name', this.target.sentinel.masterSet)) as [string, string] | null;
      if (!named) throw nobody;
      return whole({ host: named[0], port: Number(named[1]) });
    }
    const info = await connection.info();
    const mode = info.server_mode ?? info.redis_mode;
    if (mode === 'sentinel') throw new Problem('the Valkey URL names a sentinel; add master_set=NAME');
    if (mode !== 'cluster' || 'socket' in seed) return whole(seed);
    const rows = (await connection.ask('cluster', 'slots')) as [number, number, [string | null, number]][];
    if (rows.length === 0) throw nobody;
    // A node that does not know its own host leaves it out.
    return rows.map(([first, last, [host, port]]) => ({ first, last, address: { host: host || seed.host, port } }));
  }

  #install(ranges: Range[]): void {
    const old = this.#nodes;
    this.#nodes = new Map();
    this.#routes = ranges.map((range) => {
      const id = JSON.stringify(range.address);
      const node = this.#nodes.get(id) ?? old.get(id) ?? this.#start(range.address);
      this.#nodes.set(id, node);
      return { ...range, node };
    });
    for (const [id, node] of old) if (!this.#nodes.has(id)) node.stop.abort();
  }

  #start(address: Address): Node {
    const node = { address, check: new Bell(), stop: new AbortController() };
    void this.core.life.bound(node.stop.signal, (signal) => this.#keep(node, signal));
    return node;
  }

  async #keep(node: Node, signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted; failures++) {
      await Connection.use(node.address, this.target, this.core.settings.timeoutMs, signal, async (connection) => {
        // Valkey checks the user's rights before it looks for a key's shard.
        for (const reply of [await connection.record(this.names.record('corral:ping')), await connection.scores(this.names.ledger, ['incarnation'])]) {
          if (isDenial(reply)) throw reply as Error;
        }
        for (; !signal.aborted; await node.check.wait(signal, minPauseMs, checkEveryMs)) {
          const { role, run_id: run = '', master_replid: history = '' } = await connection.info();
          if (role !== 'master') throw new Problem('the Valkey URL leads to a replica; it must name the primary', true);
          node.link = { connection, process: `${run}/${history}` };
          if (this.#isVouched(node.link.process)) failures = 0;
        }
      }).catch(async (error: unknown) => {
        node.link = undefined;
        this.#find.ring();
        await sleep(this.#note(error, backoff(failures, minPauseMs, checkEveryMs), signal), signal);
      });
    }
  }

  #isVouched(process: string): boolean {
    const { primaries } = this.vouchers.current;
    if (primaries.includes(process)) return (this.notices.worked = true);
    if (primaries.length === 0) return false;
    this.notices.note(new Problem('no server vouches for this Valkey; the URL may name another deployment', true));
    this.#find.ring();
    return false;
  }
}

import { Asker } from './asker';
import type { Reader } from './direct/reader';
import { parseUrl } from './direct/url';
import { Fallbacks } from './fallbacks';
import { L1 } from './l1';
import { Leases } from './leases';
import { Life } from './life';
import { Losses } from './losses';
import { Observer } from './observer';
import { Permits } from './permits';
import { settle, type Settings } from './settings';
import { parseAddresses } from './transport/address';
import { Fleet } from './transport/fleet';
import { Members } from './transport/members';
import { secureContextOf } from './transport/sockets';
import { FallbackTally } from './transport/tally';
import type { Options } from './types';

/** What the calls of one client share. */
export class Core {
  readonly settings: Settings;
  /** Equal for clients that were given the same servers. */
  readonly deployment: string;
  readonly observer: Observer;
  readonly life: Life;
  readonly fleet: Fleet;
  readonly leases: Leases;
  readonly asker: Asker;
  readonly refreshes: Permits;
  readonly fallbacks: Fallbacks;
  readonly losses: Losses;
  readonly fellBack = new FallbackTally();
  readonly l1?: L1;
  /** Set a moment after the start, if direct reads are on. */
  direct?: Reader;

  constructor(address: string | readonly string[], options: Options) {
    // Whatever can refuse an option comes before anything is started.
    const addresses = parseAddresses(address);
    const { name, token, timeoutMs, l1, maxRefreshes } = (this.settings = settle(options));
    const secureContext = options.tls ? secureContextOf(options.tls) : undefined;
    const valkey = options.valkey?.trim() && parseUrl(options.valkey.trim());

    const observer = (this.observer = new Observer(options.logger ?? console, options.hooks ?? {}, options.tracerProvider));
    const headers = { 'corral-client': name, ...(token && { authorization: `Bearer ${token}` }) };
    const servername = (options.tls && options.tls !== true && options.tls.servername?.trim()) || undefined;
    this.deployment = addresses.map((each) => JSON.stringify(each)).sort().join();
    this.life = new Life(observer);
    const dialling = { secureContext, headers, timeoutMs, observer, fellBack: this.fellBack };
    this.fleet = new Fleet(new Members(addresses, dialling, servername, options.lookupHost), timeoutMs, observer);
    this.leases = new Leases(this);
    this.asker = new Asker(this);
    this.refreshes = new Permits(maxRefreshes);
    this.fallbacks = new Fallbacks(this);
    this.losses = new Losses(observer);
    this.l1 = l1 && new L1(this, l1);
    // Only a client that reads directly pays for loading the Valkey library.
    if (valkey) observer.guard(async () => (this.direct = await (await import('./direct/reader.js')).Reader.start(this, valkey)));
  }
}

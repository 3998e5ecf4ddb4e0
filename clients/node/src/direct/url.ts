// No error here quotes the URL: where a password is not escaped, any part of the URL may be a part of it.
import { readFileSync } from 'node:fs';
import { isIP } from 'node:net';
import { createSecureContext, type ConnectionOptions } from 'node:tls';
import { splitHostPort, type Address } from '../transport/address';

const escapeHint = 'in a password, write / ? # % & as %2F %3F %23 %25 %26';
const parameterNames = [
  'addr', 'db', 'master_set', 'sentinel_username', 'sentinel_password', 'sentinel_tls',
  'tls_ca_file', 'tls_cert_file', 'tls_key_file', 'tls_server_name', 'tls_skip_verify',
];

type Parameters = Partial<Record<string, string>>;

/** What a connection needs, besides its address. */
export interface Access {
  username?: string;
  password?: string;
  database: number;
  /** Reads the files each time, so a renewed certificate needs no restart. */
  tls?: () => ConnectionOptions;
}

export interface Target extends Access {
  seeds: Address[];
  sentinel?: Access & { masterSet: string };
}

function bad(why: string): never {
  throw new TypeError(`corral: bad Valkey URL: ${why}`);
}

function unescape(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return bad(`it has a bad % escape; ${escapeHint}`);
  }
}

/** Reads a URL as the server does. */
export function parseUrl(url: string): Target {
  if (/\p{Cc}/u.test(url)) bad('it has a line break or another control character inside');
  if (url.includes('#')) bad(`it has a #; ${escapeHint}`);
  const match = /^(?:(?:valkey|redis)(?<secure>s)?:\/\/|(?<unix>unix):(?:\/\/)?)(?:(?<user>[^:/?]*)(?::(?<password>[^/?]*))?@)?(?<hosts>[^/?]*)(?<path>[^?]*)\??(?<query>.*)$/i.exec(url);
  const { secure, unix, user = '', password = '', hosts = '', path = '', query = '' }: Parameters =
    match?.groups ?? bad('it must start with valkey://, valkeys://, redis://, rediss:// or unix://');
  const given = readParameters(query);
  const seeds = unix ? readSocket(hosts, path, given) : readHosts(hosts, given);
  const masterSet = given.master_set;
  const secureSentinel = flag(given, 'sentinel_tls') ?? Boolean(secure && masterSet);
  if (!masterSet) refuse(given, 'sentinel_', 'master_set');
  if (!secure && !secureSentinel) refuse(given, 'tls_', 'valkeys:// or rediss://');
  const tls = readTls(given, seeds);
  return {
    seeds,
    username: unescape(user),
    password: unescape(password),
    database: readDatabase(unix ? '' : path.replace(/^\/|\/$/g, ''), given.db),
    tls: secure ? tls : undefined,
    sentinel: masterSet ? { masterSet, username: given.sentinel_username, password: given.sentinel_password, database: 0, tls: secureSentinel ? tls : undefined } : undefined,
  };
}

/** Unlike in a form, a plus sign is itself: passwords have them. */
function readParameters(query: string): Parameters {
  const given: Parameters = {};
  for (const pair of query.split('&').filter(Boolean)) {
    const [written, ...rest] = pair.split('=');
    const name = written.trim().toLowerCase();
    if (!parameterNames.includes(name)) bad(`it has a parameter other than ${parameterNames.join(', ')}; ${escapeHint}`);
    const value = unescape(rest.join('=').trim()) || bad(`${name} has no value`);
    if (given[name] && name !== 'addr') bad(`${name} is given twice`);
    given[name] = given[name] ? `${given[name]},${value}` : value;
  }
  return given;
}

function readSocket(hosts: string, path: string, given: Parameters): Address[] {
  if (hosts || path.length < 2) bad('a socket is written unix:///absolute/path');
  if (given.addr ?? given.master_set) bad('a socket takes neither addr nor master_set');
  return [{ socket: unescape(path) }];
}

function readHosts(hosts: string, given: Parameters): Address[] {
  return [hosts, given.addr ?? []].flat().join().split(',').map((entry) => entry.trim()).map((entry) =>
    (/^[^:]/.test(entry) && splitHostPort(entry, given.master_set ? 26379 : 6379)) ||
      bad(`a host is missing, or is not a name or an address with a port from 1 to 65535; ${escapeHint}`));
}

function readDatabase(path: string, parameter = path): number {
  if (path && path !== parameter) bad('the path and db name different databases');
  return /^\d{0,9}$/.test(parameter) ? Number(parameter) : bad(`the database is not a number; ${escapeHint}`);
}

function readTls(given: Parameters, [seed, ...others]: Address[]): () => ConnectionOptions {
  if (!given.tls_cert_file !== !given.tls_key_file) bad('tls_cert_file and tls_key_file go together');
  const read = (name: string) => {
    try {
      return given[name] && readFileSync(given[name], 'utf8').trim();
    } catch (error) {
      return bad(`${name} cannot be read: ${String((error as NodeJS.ErrnoException).code)}`);
    }
  };
  // A managed cluster is reached by one name, and then names its nodes by addresses that its certificate lacks.
  const name = given.tls_server_name ?? (others.length === 0 && !given.master_set && 'host' in seed ? seed.host : undefined);
  const rejectUnauthorized = !flag(given, 'tls_skip_verify');
  const options = () => ({
    secureContext: createSecureContext({ ca: read('tls_ca_file'), cert: read('tls_cert_file'), key: read('tls_key_file') }),
    rejectUnauthorized,
    ...(name && { host: name, servername: isIP(name) ? undefined : name }),
  });
  if (given.tls_ca_file ?? given.tls_cert_file) options();
  return options;
}

function flag(given: Parameters, name: string): boolean | undefined {
  const value = given[name];
  if (value === undefined) return undefined;
  return /^(true|yes|on|1)$/i.test(value) || (/^(false|no|off|0)$/i.test(value) ? false : bad(`${name} must be true or false`));
}

function refuse(given: Parameters, prefix: string, needs: string): void {
  for (const name of Object.keys(given)) if (name.startsWith(prefix)) bad(`${name} needs ${needs}`);
}

// The handlers' variables, most of which the `corral` command reads too. An empty one counts as unset.

import { readFileSync } from 'node:fs';
import { quote } from '../errors';
import type { Options } from '../types';

const variable = (name: string) => process.env[name]?.trim() || undefined;

function flag(name: string): boolean {
  const value = variable(name) ?? 'false';
  if (!/^(?:true|false|yes|no|1|0)$/i.test(value)) throw new RangeError(`corral: ${name} is ${quote(value)}, want true or false`);
  return /^[ty1]/i.test(value);
}

function milliseconds(name: string): number | undefined {
  const value = variable(name);
  if (value !== undefined && !/^[1-9]\d*$/.test(value)) throw new RangeError(`corral: ${name} is ${quote(value)}, want a number of milliseconds`);
  return value === undefined ? undefined : Number(value);
}

function file(name: string): Buffer | undefined {
  const path = variable(name);
  try {
    return path === undefined ? undefined : readFileSync(path);
  } catch (error) {
    // eslint-disable-next-line preserve-caught-error -- It shows the variable, which may hold a key in place of its file's name.
    throw new Error(`corral: cannot read the file that ${name} names: ${String((error as NodeJS.ErrnoException).code)}`);
  }
}

export function fromEnvironment(): Options & { address: string } {
  const tls = {
    ca: file('CORRAL_TLS_CA'),
    cert: file('CORRAL_TLS_CLIENT_CERT'),
    key: file('CORRAL_TLS_CLIENT_KEY'),
    servername: variable('CORRAL_TLS_SERVER_NAME'),
  };
  return {
    address: variable('CORRAL_ADDR') ?? '127.0.0.1:7420',
    namespace: variable('CORRAL_NAMESPACE'),
    token: variable('CORRAL_TOKEN'),
    valkey: variable('CORRAL_VALKEY'),
    timeoutMs: milliseconds('CORRAL_TIMEOUT_MS'),
    waitMs: milliseconds('CORRAL_WAIT_MS') ?? 10_000,
    tls: flag('CORRAL_TLS') || Object.values(tls).some(Boolean) ? tls : undefined,
  };
}

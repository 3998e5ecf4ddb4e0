import { isIP } from 'node:net';

/** A socket, an IP address, or a name that stands for any number of servers. */
export type Address = { socket: string } | { host: string; port: number };

/** Errors give an address by position, because a URL pasted here by mistake may hold a password. */
export function parseAddresses(list: string | readonly string[]): Address[] {
  const texts = [list].flat().join(',').split(',').map((text) => text.trim()).filter(Boolean);
  if (texts.length === 0) throw new TypeError('corral: no address: want host:port or unix:/path');
  return texts.map((text, i) => {
    const address = parse(text);
    if (!address) throw new TypeError(`corral: address ${i + 1}: want host:port or unix:/path, with commas between several`);
    return address;
  });
}

function parse(text: string): Address | undefined {
  const socket = /^unix:(?:\/\/)?(.*)$/i.exec(text)?.[1];
  if (socket !== undefined) return socket ? { socket } : undefined;
  return splitHostPort(text, 7420);
}

export function splitHostPort(text: string, defaultPort: number): { host: string; port: number } | undefined {
  if (isIP(text)) return { host: text, port: defaultPort };
  const match = /^(?:\[(.+)\]|([\w.-]*))(?::(\d+))?$/.exec(text) as (string | undefined)[] | null;
  const port = Number(match?.[3] ?? defaultPort);
  if (!match || port < 1 || port > 65535 || (match[1] && !isIP(match[1]))) return undefined;
  return { host: match[1] ?? (match[2] || '127.0.0.1'), port };
}

export function joinHostPort(host: string, port: number): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`;
}

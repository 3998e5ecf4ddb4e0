import { CallCredentials, ChannelCredentials, type experimental } from '@grpc/grpc-js';
import { once } from 'node:events';
import { isIP, type Socket } from 'node:net';
import { connect, createSecureContext, type SecureContext } from 'node:tls';
import type { Tls } from '../types';

/** Throws if a certificate or key is malformed. */
export function secureContextOf(tls: true | Tls): SecureContext {
  const { ca, cert, key }: Tls = tls === true ? {} : tls;
  if (!cert !== !key) throw new TypeError('corral: tls.cert and tls.key go together');
  return createSecureContext({ ca: pem('ca', ca), cert: pem('cert', cert || undefined), key: pem('key', key || undefined) });
}

function pem(name: string, given?: string | Uint8Array): string | undefined {
  const text = given === undefined ? undefined : Buffer.from(given as Uint8Array).toString().trim();
  if (text?.includes('-----BEGIN') === false) throw new TypeError(`corral: tls.${name} must be PEM, and not a file's name`);
  return text;
}

/**
 * Secures one server's sockets, and keeps hold of them. Credentials are the one place where grpc-js shows its sockets.
 * It would keep the process alive while any call is open, as L1's always is, and never close one to a frozen server.
 */
export class Sockets extends ChannelCredentials {
  readonly #open = new Set<Socket>();

  /** @param host The name or address that the server's certificate must have. */
  constructor(private readonly host: string, private readonly secureContext?: SecureContext) {
    super();
  }

  destroy(): void {
    for (const socket of this.#open) socket.destroy();
  }

  _isSecure(): boolean {
    return this.secureContext !== undefined;
  }

  _equals(other: ChannelCredentials): boolean {
    return other === this;
  }

  _createSecureConnector(): experimental.SecureConnector {
    const { host, secureContext } = this;
    return {
      connect: async (plain) => {
        const socket = secureContext ? connect({ socket: plain, secureContext, host, servername: isIP(host) ? undefined : host, ALPNProtocols: ['h2'] }) : plain;
        socket.unref().ref = () => socket;
        this.#open.add(socket.once('close', () => this.#open.delete(socket)));
        if (secureContext) await once(socket, 'secureConnect');
        return { socket, secure: this._isSecure() };
      },
      waitForReady: () => Promise.resolve(),
      getCallCredentials: () => CallCredentials.createEmpty(),
      destroy: () => undefined,
    };
  }
}

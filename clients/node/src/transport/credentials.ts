import { ChannelCredentials, type experimental } from '@grpc/grpc-js';
import type { Socket } from 'node:net';
import type { Tls } from '../types';

/** Stops a socket from keeping the process alive, whatever its library asks of it later. */
export function detach(socket: Socket): void {
  socket.unref();
  socket.ref = () => socket;
}

/**
 * grpc-js keeps the process alive while any call is open, and L1's stream always is. It has no option for that,
 * and credentials are the one place where it shows its sockets.
 */
class Detached extends ChannelCredentials {
  constructor(private readonly inner: ChannelCredentials) {
    super();
  }

  _isSecure(): boolean {
    return this.inner._isSecure();
  }

  _equals(other: ChannelCredentials): boolean {
    return other === this;
  }

  _createSecureConnector(...given: Parameters<ChannelCredentials['_createSecureConnector']>): experimental.SecureConnector {
    const connector = this.inner._createSecureConnector(...given);
    const connect = connector.connect.bind(connector);
    connector.connect = async (socket) => {
      detach(socket);
      const connected = await connect(socket);
      detach(connected.socket);
      return connected;
    };
    return connector;
  }
}

export function credentialsFor(tls: boolean | Tls | undefined): ChannelCredentials {
  if (!tls) return new Detached(ChannelCredentials.createInsecure());
  const { ca, key, cert }: Tls = tls === true ? {} : tls;
  const pem = (given?: string | Uint8Array) => (given === undefined ? null : Buffer.from(Buffer.from(given as Uint8Array).toString().trim()));
  return new Detached(ChannelCredentials.createSsl(pem(ca), pem(key), pem(cert)));
}

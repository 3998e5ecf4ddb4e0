import { handlers as edge } from './edge';
import type * as Next from './index';

/** The handlers that the environment configures. They share one client, which a bundle for the edge runtime leaves out. */
export const handlers =
  // eslint-disable-next-line @typescript-eslint/no-require-imports
  process.env.NEXT_RUNTIME === 'edge' ? edge : (require('./index') as typeof Next).createHandlers();

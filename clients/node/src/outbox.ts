import { batches } from './wire';

/** Keeps a statement near 1 MiB at most, which every database accepts by default. */
const rowsPerStatement = 500;

const hex = (name: string) => Buffer.from(name).toString('hex');

// Each database refuses the other's statements, so that a wrong choice shows at once.
const dialects = {
  postgres: {
    insert: 'INSERT INTO corral_outbox (namespace, kind, soft, settle_ms, name, name_bytes) VALUES ',
    text: (name: string) => `'${name}', NULL`,
    bytes: (name: string) => `NULL, decode('${hex(name)}', 'hex')`,
  },
  mysql: {
    insert: 'INSERT INTO `corral_outbox` (namespace, kind, soft, settle_ms, name) VALUES ',
    text: (name: string) => `'${name}'`,
    bytes: (name: string) => `X'${hex(name)}'`,
  },
};

/** What could end a string, escape in one, pass for a placeholder or be transcoded. */
const needsHex = /[^ -~]|['\\?]/;

export interface Rows {
  keys: string[];
  tags: string[];
  all: boolean;
  soft: boolean;
  settleMs: number;
}

/** The statements are plain ASCII with no placeholders, so they mean the same whatever the connection's settings. */
export function inserts(dialect: keyof typeof dialects, namespace: string, { keys, tags, all, soft, settleMs }: Rows): string[] {
  const { insert, text, bytes } = dialects[dialect];
  const row = (kind: string, name: string) => `('${namespace}', '${kind}', ${String(soft)}, ${settleMs}, ${(needsHex.test(name) ? bytes : text)(name)})`;
  const rows = [...keys.map((key) => row('key', key)), ...tags.map((tag) => row('tag', tag)), ...(all ? [row('all', '')] : [])];
  return batches(rows, undefined, rowsPerStatement).map((part) => insert + part.join(', '));
}

/** Runs the statements on the application's connection. */
export async function addToOutbox(tx: unknown, namespace: string, rows: Rows): Promise<void> {
  const [dialect, connection] = (Object.entries(tx ?? {}).at(0) ?? []) as [string?, { query?: (sql: string) => unknown }?];
  if ((dialect !== 'postgres' && dialect !== 'mysql') || typeof connection?.query !== 'function') {
    throw new TypeError('corral: want the transaction as { postgres: client } or { mysql: connection }');
  }
  // A pool would run the statements on any connection, outside the transaction.
  if ('totalCount' in connection || 'getConnection' in connection) throw new TypeError("corral: want the transaction's connection, not a pool");
  if ('promise' in connection) throw new TypeError('corral: want a connection of mysql2/promise, or connection.promise()');
  if (rows.all && rows.settleMs > 0) throw new RangeError('corral: settleMs cannot go with all');
  for (const statement of inserts(dialect, namespace, rows)) await connection.query(statement);
}

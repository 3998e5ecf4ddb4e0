// The rule of conformance/vectors/store-names.json.
const digits = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_';

export interface StoreNames {
  ledger: string;
  record(key: string): string;
}

export async function storeNames(namespace: string): Promise<StoreNames> {
  const hasher = await (await import('xxhash-wasm')).default();
  const name = (prefix: string, rest: string) => {
    const top = Number(hasher.h64(rest) >> 40n);
    return `${prefix}{${digits[top >> 18]}${digits[(top >> 12) & 63]}${digits[(top >> 6) & 63]}${digits[top & 63]}}:${rest}`;
  };
  return { ledger: name('corral:v1:ledger:', namespace), record: (key) => name('corral:v1:', `${namespace}:${key}`) };
}

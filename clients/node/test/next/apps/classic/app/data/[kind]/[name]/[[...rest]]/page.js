import { cached } from '../../../../../lib/cached';
import { origin } from '../../../../../lib/origin';

export const dynamic = 'force-dynamic';
export const fetchCache = 'default-cache';

export default async function Page({ params, searchParams }) {
  const { kind, name } = await params;
  const text = await cached[kind](name);
  const { after } = await searchParams;
  if (after) await origin(after);
  return <main>{text}</main>;
}

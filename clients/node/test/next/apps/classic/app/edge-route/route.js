import { revalidateTag } from 'next/cache';

export const runtime = 'edge';

export function POST() {
  revalidateTag('from-edge', 'max');
  return new Response('done');
}

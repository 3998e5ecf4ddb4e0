import { tag } from '../../../lib/cached';
import { origin } from '../../../lib/origin';

export const dynamic = 'force-static';

export function generateStaticParams() {
  return [{ name: 'built-route' }];
}

export async function GET(request, { params }) {
  const { name } = await params;
  await tag(name);
  return new Response(`<main>${await origin(name)}</main>`, { headers: { 'x-name': name } });
}

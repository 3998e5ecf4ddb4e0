import { notFound, redirect } from 'next/navigation';
import { tag } from '../../../lib/cached';
import { origin } from '../../../lib/origin';

export function generateStaticParams() {
  return ['kept', 'early', 'soft', 'path', 'evicted', 'flushed'].map((name) => ({ name: `built-${name}` }));
}

export default async function Page({ params }) {
  const name = decodeURIComponent((await params).name);
  await tag(name);
  const text = await origin(name);
  if (text === 'missing') notFound();
  if (text === 'moved') redirect('/elsewhere');
  return <main>{text}</main>;
}

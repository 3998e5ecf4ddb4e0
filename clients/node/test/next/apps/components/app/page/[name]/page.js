import { inner } from '../../../lib/cached';

export function generateStaticParams() {
  return [{ name: 'built-kept' }, { name: 'built-early' }];
}

export default async function Page({ params }) {
  return <main>{await inner((await params).name)}</main>;
}

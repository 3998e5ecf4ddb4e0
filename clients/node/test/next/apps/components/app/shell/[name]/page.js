import { Suspense } from 'react';
import { inner } from '../../../lib/cached';

export function generateStaticParams() {
  return [{ name: 'built-shell' }];
}

async function Data({ params }) {
  return <main>{await inner((await params).name)}</main>;
}

export default function Page({ params }) {
  return (
    <Suspense fallback="loading">
      <Data params={params} />
    </Suspense>
  );
}

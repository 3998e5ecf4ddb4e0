import { connection } from 'next/server';
import { Suspense } from 'react';
import { inner, outer } from '../../../../../lib/cached';
import { origin } from '../../../../../lib/origin';

const readers = {
  function: inner,
  outer,
  // Next.js keeps the first result for the whole request, and hands it to the outer function.
  async both(name) {
    await inner(name);
    await origin(`${name}-between`);
    return outer(name);
  },
};

async function Data({ params }) {
  await connection();
  const { kind, name } = await params;
  return <main>{await readers[kind](name)}</main>;
}

export default function Page({ params }) {
  return (
    <Suspense>
      <Data params={params} />
    </Suspense>
  );
}

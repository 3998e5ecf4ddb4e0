import { cached } from '../../../../lib/cached';

export function generateStaticParams() {
  return [];
}

export default async function Page({ params }) {
  const { kind, name } = await params;
  return <main>{await cached[kind](name)}</main>;
}

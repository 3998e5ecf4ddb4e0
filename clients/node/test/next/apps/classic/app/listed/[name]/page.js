import { origin } from '../../../lib/origin';

export const dynamicParams = false;

export function generateStaticParams() {
  return [{ name: 'built-listed' }, { name: 'built-closed' }, { name: 'built-é x' }];
}

export default async function Page({ params }) {
  return <main>{await origin(decodeURIComponent((await params).name))}</main>;
}

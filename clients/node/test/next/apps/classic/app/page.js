import { origin } from '../lib/origin';

export default async function Page() {
  return <main>{await origin('built-root')}</main>;
}

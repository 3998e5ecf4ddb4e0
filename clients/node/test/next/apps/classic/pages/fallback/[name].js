import { origin } from '../../lib/origin';

export function getStaticPaths() {
  return { paths: [], fallback: true };
}

export async function getStaticProps({ params }) {
  return { props: { text: await origin(params.name) } };
}

export default function Page({ text = 'loading' }) {
  return <main>{text}</main>;
}

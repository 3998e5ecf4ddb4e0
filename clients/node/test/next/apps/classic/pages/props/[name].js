import { lifetime, origin } from '../../lib/origin';

export function getStaticPaths() {
  return { paths: ['/props/built-props', '/props/built-missing'], fallback: 'blocking' };
}

export async function getStaticProps({ params: { name } }) {
  const text = await origin(name);
  const revalidate = lifetime(name);
  if (text === 'missing') return { notFound: true, revalidate };
  if (text === 'moved') return { redirect: { destination: '/elsewhere', permanent: false }, revalidate };
  return { props: { text }, revalidate };
}

export default function Page({ text }) {
  return <main>{text}</main>;
}

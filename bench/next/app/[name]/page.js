import { get } from 'node:http';

export const revalidate = 3600;

export function generateStaticParams() {
  return [];
}

export default async function Page({ params }) {
  const { name } = await params;
  // Unlike fetch, this is not cached apart from the page.
  await new Promise((resolve, reject) => get(`${process.env.ORIGIN}/${name}`, (response) => resolve(response.toArray())).on('error', reject));
  return (
    <ul>
      {Array.from({ length: 200 }, (_, i) => (
        <li key={i}>{`Product ${i} of the list ${name}`}</li>
      ))}
    </ul>
  );
}

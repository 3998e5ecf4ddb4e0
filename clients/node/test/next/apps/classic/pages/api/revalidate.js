export default async function handler(request, response) {
  await response.revalidate(request.query.path);
  response.end('done');
}

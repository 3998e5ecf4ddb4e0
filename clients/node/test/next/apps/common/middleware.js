// Next.js bundles the cache handlers into this for the edge runtime, where there is no gRPC.
export function middleware() {
  return new Response('<main>edge</main>');
}

export const config = { matcher: '/edge' };

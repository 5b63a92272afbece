// @ts-check
// The @octokit/webhooks peer.
import { createServer } from "node:http";
import { Webhooks, createNodeMiddleware } from "@octokit/webhooks";

const webhooks = new Webhooks({ secret: String(process.env.WEBHOOK_SECRET) });
webhooks.onAny(() => {});
const server = createServer(createNodeMiddleware(webhooks, { path: "/webhook" }));
server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.error(`listening on http://127.0.0.1:${port}/webhook`);
});

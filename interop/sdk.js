// @ts-check
// `node sdk.js SDK sign|verify`: signs or verifies the request on standard input with that
// sender's own SDK.
import { readFileSync } from "node:fs";
import { Webhooks } from "@octokit/webhooks";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";

/** @typedef {Record<string, string>} Headers */
/** @type {{ secret: string, body: string, headers: Headers }} */
const { secret, body, headers } = JSON.parse(readFileSync(0, "utf8"));

/** @type {Record<string, { sign: () => Promise<Headers>, verify: () => Promise<unknown> }>} */
const sdks = {
  octokit: {
    sign: async () => ({
      "x-hub-signature-256": await new Webhooks({ secret }).sign(body),
      "x-github-event": "custom",
      "x-github-delivery": "evt_1",
    }),
    verify: () =>
      new Webhooks({ secret }).verifyAndReceive({
        id: headers["x-github-delivery"],
        name: headers["x-github-event"],
        signature: headers["x-hub-signature-256"],
        payload: body,
      }),
  },
  stripe: {
    sign: async () => ({
      "stripe-signature": Stripe.webhooks.generateTestHeaderString({ payload: body, secret }),
    }),
    verify: async () => Stripe.webhooks.constructEvent(body, headers["stripe-signature"], secret),
  },
  standardwebhooks: {
    sign: async () => {
      const seconds = Math.floor(Date.now() / 1000);
      const signature = new Webhook(secret).sign("evt_1", new Date(seconds * 1000), body);
      return {
        "webhook-id": "evt_1",
        "webhook-timestamp": String(seconds),
        "webhook-signature": signature,
      };
    },
    verify: async () => new Webhook(secret).verify(body, headers),
  },
};

const sdk = sdks[process.argv[2]];
const result =
  process.argv[3] === "sign"
    ? await sdk.sign()
    : await sdk.verify().then(
        () => true,
        () => false,
      );
console.log(JSON.stringify(result));

// oidc-provider with a grant for RFC 8693. It prints an access token and an ID token for alice.
import { generateKeyPairSync } from "node:crypto";
import Provider, { errors } from "oidc-provider";

const [port, resource] = process.argv.slice(2);
const issuer = `http://127.0.0.1:${port}`;
const EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token";
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  features: { devInteractions: { enabled: false } },
  ttl: { AccessToken: 600, IdToken: 600 },
  clients: [
    {
      client_id: "notes",
      client_secret: "a secret: with+signs",
      grant_types: [EXCHANGE],
      response_types: [],
    },
  ],
});

function accessToken(client, accountId, audience, scope) {
  const token = new provider.AccessToken({ client, accountId, scope });
  token.resourceServer = new provider.ResourceServer(audience, {
    audience,
    scope,
    accessTokenFormat: "jwt",
  });
  return token.save();
}

provider.registerGrantType(
  EXCHANGE,
  async (ctx) => {
    const { subject_token, subject_token_type, audience, scope } = ctx.oidc.params;
    if (subject_token_type !== ACCESS_TOKEN) throw new errors.InvalidRequest("wrong type");
    if (audience !== "https://calendar.example.com") throw new errors.InvalidTarget();
    if (subject_token !== alices) throw new errors.InvalidGrant();
    ctx.body = {
      access_token: await accessToken(ctx.oidc.client, "alice", audience, scope),
      issued_token_type: ACCESS_TOKEN,
      token_type: "Bearer",
      expires_in: 600,
    };
  },
  ["subject_token", "subject_token_type", "audience", "scope"],
);

const client = await provider.Client.find("notes");
const idToken = new provider.IdToken({ sub: "alice" }, { client });
idToken.scope = "openid";
const alices = await accessToken(client, "alice", resource, "notes:read");
console.log("access_token", alices);
console.log("id_token", await idToken.issue({ use: "idtoken" }));
provider.listen(port, "127.0.0.1");

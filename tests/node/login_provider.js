// oidc-provider as the issuer for one server. Alice is signed in, and grants all but "admin".
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import Provider, { errors } from "oidc-provider";

const [port, resource, publicKeys] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const service = { grant_types: ["client_credentials"], response_types: [], redirect_uris: [] };

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  findAccount: (ctx, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  scopes: ["openid", "offline_access", "read", "write", "admin"],
  clients: [
    { ...service, client_id: "nightly", client_secret: "a secret: with+signs" },
    {
      ...service,
      client_id: "keyed",
      token_endpoint_auth_method: "private_key_jwt",
      jwks: JSON.parse(publicKeys),
    },
    {
      client_id: "desk",
      client_secret: "desk secret",
      application_type: "native",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
  ],
  features: {
    devInteractions: { enabled: false },
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo(ctx, wanted) {
        if (wanted !== resource) throw new errors.InvalidTarget();
        return { scope: "read write admin", accessTokenFormat: "jwt" };
      },
    },
  },
});

async function agree(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "alice", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(resource, params.scope.replace("admin", "read"));
  grant.rejectResourceScope(resource, "admin");
  const result = { login: { accountId: "alice" }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const serve = provider.callback();
createServer((request, response) =>
  (request.url.startsWith("/interaction/") ? agree : serve)(request, response),
).listen(port, "127.0.0.1");

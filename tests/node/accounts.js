// oidc-provider as a company's login: one client, no registration, and a form for the user's name.
// Usage: node accounts.js PORT CLIENT_ID CLIENT_SECRET CALLBACK
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, client_id, client_secret, callback] = process.argv.slice(2);
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
const grant_types = ["authorization_code", "refresh_token"];

const provider = new Provider(`http://127.0.0.1:${port}`, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  clients: [{ client_id, client_secret, grant_types, redirect_uris: [callback] }],
  claims: { email: ["email", "email_verified"], profile: ["preferred_username"] },
  findAccount: (ctx, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.com`, email_verified: true }),
  }),
  rotateRefreshToken: true,
  features: { devInteractions: { enabled: false }, registration: { enabled: false } },
});

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const accountId = new URLSearchParams(await text(request)).get("login");
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><input name="login"><button>Sign-in</button></form>');
  }
  const grant = new provider.Grant({ accountId, clientId: client_id });
  grant.addOIDCScope(params.scope);
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

async function me(request, response) {
  const token = await provider.AccessToken.find(request.headers.authorization.slice(7));
  response.end(JSON.stringify({ login: token?.accountId }));
}

const serve = provider.callback();
createServer((request, response) => {
  if (request.url.startsWith("/interaction/")) return interact(request, response);
  return (request.url === "/api/me" ? me : serve)(request, response);
}).listen(port, "127.0.0.1");

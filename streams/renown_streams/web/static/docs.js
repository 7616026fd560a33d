// Starts Swagger UI, authorized with the token that the page has stored, if any.

import { TOKEN_KEY } from "./api.js";

const token = sessionStorage.getItem(TOKEN_KEY);
const ui = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#docs",
  tryItOutEnabled: true,
  onComplete: () => token && ui.preauthorizeApiKey("HTTPBearer", token),
});

// Calls the server. Paths are relative, so the page also works under a proxy's prefix.

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const setToken = (token) => sessionStorage.setItem("token", token);

export async function call(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: `HTTP ${response.status}` }));
  throw new ApiError(body.error, response.status);
}

export function modelPath(model, action, query) {
  return `v1/models/${encodeURIComponent(model)}/${action}?${new URLSearchParams(query)}`;
}

// The token goes in a subprotocol, since a browser sets no headers here, and URLs get logged.
export function openStream(model, query) {
  const url = new URL(modelPath(model, "stream", query), location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const token = btoa(sessionStorage.getItem("token") ?? "");
  const urlSafe = token.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, token ? ["gruve", `bearer.${urlSafe}`] : []);
  socket.binaryType = "arraybuffer";
  return socket;
}

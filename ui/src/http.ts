export type Params = Record<string, string | number | null | undefined>;

export class ApiError extends Error {
  constructor(
    /** 0 if the server did not answer. */
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

const KEY = "stepwell.key";

export const isStatus = (error: unknown, status: number) =>
  error instanceof ApiError && error.status === status;

export function search(params: Params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([k, v]) => [k, String(v)]))}` : "";
}

export async function request(url: string, init: RequestInit = {}) {
  const key = sessionStorage.getItem(KEY);
  const headers = { ...init.headers, ...(key ? { Authorization: `Bearer ${key}` } : {}) };
  const response = await fetch(url, { ...init, headers }).catch((error) => {
    throw new ApiError(0, String(error));
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ message: response.statusText }));
  throw new ApiError(response.status, problem.message);
}

const early = new Map<string, Promise<Response>>();

/** The first `get` of the same thing takes this reply. */
export function askEarly(route: string, params: Params = {}) {
  const url = `api/${route}${search(params)}`;
  early
    .set(url, request(url))
    .get(url)!
    .catch(() => {});
}

export async function get<T>(route: string, params: Params = {}, signal?: AbortSignal): Promise<T> {
  const url = `api/${route}${search(params)}`;
  const reply = early.get(url) ?? request(url, { signal });
  early.delete(url);
  return (await reply).json();
}

/** What was asked early was asked with the key before. */
export function keepKey(key: string | null) {
  early.clear();
  if (key === null) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, key);
}

export async function post<T>(route: string, body: object): Promise<T> {
  const headers = { "Content-Type": "application/json" };
  const init = { method: "POST", headers, body: JSON.stringify(body) };
  return (await request(`api/${route}`, init)).json();
}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

import {
  QueryCache,
  QueryClient,
  useInfiniteQuery,
  useMutation,
  useQuery,
  type UseQueryOptions,
} from "@tanstack/react-query";
import type { Forms } from "./types";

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
export const LIST_INTERVAL = 2000;

export const client: QueryClient = new QueryClient({
  defaultOptions: {
    queries: { retry: false, gcTime: 60_000, networkMode: "always" },
    mutations: { networkMode: "always" },
  },
  queryCache: new QueryCache({
    onError(error, query) {
      if (isStatus(error, 401) && query.queryKey[0] !== "about")
        client.resetQueries({ queryKey: ["about"] });
    },
  }),
});

export const isStatus = (error: unknown, status: number) =>
  error instanceof ApiError && error.status === status;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** The key lasts as long as the tab, and is never part of an address. */
export function setKey(key: string | null) {
  if (key === null) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, key);
  client.resetQueries();
}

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

export async function get<T>(route: string, params: Params = {}, signal?: AbortSignal): Promise<T> {
  return (await request(`api/${route}${search(params)}`, { signal })).json();
}

export async function post<T>(route: string, body: object): Promise<T> {
  const headers = { "Content-Type": "application/json" };
  const init = { method: "POST", headers, body: JSON.stringify(body) };
  return (await request(`api/${route}`, init)).json();
}

export function useApi<T>(
  route: string,
  params: Params = {},
  options: Partial<UseQueryOptions<T>> = {},
) {
  const queryFn = ({ signal }: { signal: AbortSignal }) => get<T>(route, params, signal);
  return useQuery<T>({ queryKey: [route, params], queryFn, ...options });
}

/** A live list, which grows by the cursor in each page's `next`. */
export function usePages<T extends { next: string | null }>(route: string, params: Params = {}) {
  return useInfiniteQuery({
    queryKey: [route, params],
    queryFn: ({ pageParam, signal }) => get<T>(route, { ...params, after: pageParam }, signal),
    initialPageParam: "",
    getNextPageParam: (page) => page.next,
    refetchInterval: (query) => LIST_INTERVAL * (query.state.data?.pages.length ?? 1),
  });
}

export function useAction<T>(act: (given: T) => Promise<unknown>, onSuccess?: () => void) {
  const live = ["timeline", "threads", "inbox", "question"];
  const onSettled = () =>
    client.invalidateQueries({ predicate: (query) => live.includes(query.queryKey[0] as string) });
  return useMutation({ mutationFn: act, onSuccess, onSettled });
}

export const useAbout = () =>
  useApi<{ user: string; graphs: string[] | null }>(
    "about",
    {},
    {
      staleTime: Infinity,
      retryOnMount: false,
      refetchOnWindowFocus: false,
    },
  );

export const useForms = (name: string | null) =>
  useApi<Forms>("graph", { name }, { enabled: !!name, staleTime: 60_000 });

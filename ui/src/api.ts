import {
  QueryCache,
  QueryClient,
  useInfiniteQuery,
  useMutation,
  useQuery,
  type UseQueryOptions,
} from "@tanstack/react-query";
import { get, isStatus, keepKey, type Params } from "./http";
import type { Forms } from "./types";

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

/** The key lasts as long as the tab, and is never part of an address. */
export function setKey(key: string | null) {
  keepKey(key);
  client.resetQueries();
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

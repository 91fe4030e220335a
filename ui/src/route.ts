// Every view has an address after the "#", so the page works wherever the server is mounted.

import { useEffect, useMemo, useSyncExternalStore } from "react";
import { search, type Params } from "./http";

function subscribe(notify: () => void) {
  addEventListener("hashchange", notify);
  return () => removeEventListener("hashchange", notify);
}

function parse(hash: string) {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(hash)!;
  const params: Record<string, string | undefined> = Object.fromEntries(new URLSearchParams(query));
  return { view: view || "threads", params };
}

export function useRoute() {
  const hash = useSyncExternalStore(subscribe, () => location.hash);
  return useMemo(() => parse(hash), [hash]);
}

export const address = (view: string, params: Params = {}) => `#/${view}${search(params)}`;

/** The present address with some parameters changed. */
export function amended(changes: Params) {
  const { view, params } = parse(location.hash);
  return address(view, { ...params, ...changes });
}

/** Small moves within a view do not pile up in the browser's history. */
export const amend = (changes: Params) => location.replace(amended(changes));

export const go = (view: string, params?: Params) => location.assign(address(view, params));

export function useTitle(title: string) {
  useEffect(() => void (document.title = `${title} · Stepwell`), [title]);
}

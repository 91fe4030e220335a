import { useSyncExternalStore } from "react";

const THEME = "stepwell.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const listeners = new Set<() => void>();

const current = () => localStorage.getItem(THEME) ?? (system.matches ? "dark" : "light");

function apply() {
  document.documentElement.dataset.theme = current();
  listeners.forEach((notify) => notify());
}

system.addEventListener("change", apply);
apply();

export function switchTheme() {
  localStorage.setItem(THEME, current() === "dark" ? "light" : "dark");
  apply();
}

function subscribe(notify: () => void) {
  listeners.add(notify);
  return () => void listeners.delete(notify);
}

export const useTheme = () => useSyncExternalStore(subscribe, current);

// The English text is the key. A text that `chinese` lacks does not compile.

import { chinese } from "./chinese";

export type Text = keyof typeof chinese;

const LANGUAGE = "stepwell.language";
export const isChinese = (localStorage.getItem(LANGUAGE) ?? navigator.language).startsWith("zh");
export const locale = isChinese ? "zh-CN" : "en";

export function switchLanguage() {
  localStorage.setItem(LANGUAGE, isChinese ? "en" : "zh");
  location.reload();
}

export function t(text: Text, ...parts: (string | number)[]) {
  const pattern: string = isChinese ? chinese[text] : text;
  return pattern.replace(/\{(\d)\}/g, (_, index) => {
    const part = parts[index];
    return typeof part === "number" ? count(part) : part;
  });
}

const numbers = new Intl.NumberFormat(locale);
const amounts = new Intl.NumberFormat(locale, {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 2,
  roundingPriority: "morePrecision",
} as Intl.NumberFormatOptions);
const moments = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "medium" });
const spans = new Intl.RelativeTimeFormat(locale);
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
] as const;

export const count = (value: number) => numbers.format(value);
export const money = (value: number) => amounts.format(value);
export const moment = (seconds: number) => moments.format(seconds * 1000);

export function fromNow(seconds: number) {
  const ahead = seconds - Date.now() / 1000;
  if (ahead <= 1 && ahead > -10) return t("just now");
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ahead) >= size) ?? ["second", 1];
  return spans.format(Math.round(ahead / size), unit);
}

export function duration(seconds: number) {
  if (seconds < 0.001) return seconds ? "<1 ms" : "0 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return seconds < 3600 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

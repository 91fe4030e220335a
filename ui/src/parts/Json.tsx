// JSON is kept as the text that was typed, since parsing it here would round large numbers.

import type { ReactNode } from "react";
import { useForms } from "../api";
import { t } from "../words";

function problemIn(text: string) {
  try {
    if (text) JSON.parse(text);
    return "";
  } catch (error) {
    return t("This is not JSON: {0}", (error as Error).message);
  }
}

type Props = { label: string; text: string; set: (text: string) => void; optional?: boolean };

export function JsonField({ label, text, set, optional }: Props) {
  return (
    <label className="field">
      <span>{label}</span>
      <textarea
        className="code"
        aria-label={label}
        ref={(area) => area?.setCustomValidity(problemIn(text))}
        rows={Math.min(Math.max(text.split("\n").length, 3), 14)}
        required={!optional}
        spellCheck={false}
        value={text}
        onChange={(event) => set(event.target.value)}
      />
    </label>
  );
}

/** A run's context is not stored, so each run of a graph that has one is given it anew. */
export function ContextField(props: { graph: string } & Pick<Props, "text" | "set">) {
  const names = Object.keys(useForms(props.graph).data?.context_schema?.properties ?? {});
  if (!names.length) return null;
  return (
    <details>
      <summary>{t("Context")}</summary>
      <JsonField {...props} optional label={t("A JSON object with: {0}", names.join(", "))} />
    </details>
  );
}

export const Buttons = ({ children }: { children: ReactNode }) => (
  <div className="buttons">{children}</div>
);

import { lazy, Suspense, useState, type ReactNode } from "react";
import type { Schema } from "../types";
import { t } from "../words";
import { Buttons, JsonField } from "./Json";
import { Boundary, Loading } from "./States";

const SchemaForm = lazy(() => import("./SchemaForm"));

export type FormProps = {
  schema: Schema | null | undefined;
  /** What to call a value that has no fields of its own. */
  label: string;
  secrets?: string[];
  submit: (json: string) => void;
  children: ReactNode;
};

/** A form made from a JSON Schema, which can be swapped for plain JSON. */
export function Form(props: FormProps & { action: string; isBusy: boolean }) {
  const [isRaw, setRaw] = useState(!props.schema);
  const [text, setText] = useState("");
  const ending = (
    <>
      {props.children}
      <Buttons>
        {props.schema && (
          <button type="button" className="link" onClick={() => setRaw(!isRaw)}>
            {t(isRaw ? "Use the form" : "Write JSON")}
          </button>
        )}
        <button className="primary" disabled={props.isBusy}>
          {props.action}
        </button>
      </Buttons>
    </>
  );
  const raw = (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        props.submit(text);
      }}
    >
      <JsonField label={t("{0}, as JSON", props.label)} text={text} set={setText} />
      {ending}
    </form>
  );
  if (isRaw) return raw;
  return (
    <Boundary fallback={raw}>
      <Suspense fallback={<Loading />}>
        <SchemaForm {...props}>{ending}</SchemaForm>
      </Suspense>
    </Boundary>
  );
}

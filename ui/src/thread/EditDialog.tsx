import { useEffect, useState } from "react";
import { useAction, useApi, useForms } from "../api";
import { post } from "../http";
import { Dialog } from "../parts/Dialog";
import { Buttons, ContextField, JsonField } from "../parts/Json";
import { Alert, Loaded } from "../parts/States";
import { amend } from "../route";
import type { Forms, Step } from "../types";
import { t } from "../words";
import { titleOf } from "./history";

type Props = { thread: string; graph: string; step: Step; isFork: boolean; close: () => void };

export function EditDialog(props: Props) {
  const { isFork, step, close } = props;
  return (
    <Dialog title={isFork ? t("Fork after {0}", titleOf(step)) : t("Edit state")} close={close}>
      <p className="muted">
        {isFork
          ? t("A new branch starts here with your change, and becomes the current one.")
          : t("Your change is recorded as a step. Open questions stay open.")}
      </p>
      <Loaded query={useForms(props.graph)}>
        {(forms) => <Editor {...props} forms={forms} />}
      </Loaded>
    </Dialog>
  );
}

function Editor({ thread, graph, step, isFork, close, forms }: Props & { forms: Forms }) {
  const names = Object.keys(forms.reduces);
  const [field, setField] = useState(step.fields?.find((one) => names.includes(one)) ?? names[0]);
  const [adds, setAdds] = useState(false);
  const [runs, setRuns] = useState(isFork);
  const [text, setText] = useState("");
  const [context, setContext] = useState("");
  const stored = useApi<{ text: string | null }>("field", { thread, at: step.seq, name: field });
  const replaces = !adds || !forms.reduces[field];
  useEffect(() => setText((replaces && stored.data?.text) || ""), [stored.data, replaces]);

  const save = useAction(async () => {
    // After parallel nodes, an edit must name one of them.
    const as_node = (step.nodes?.length ?? 0) > 1 ? step.nodes![0] : null;
    await post("edit", {
      thread,
      field,
      value: text,
      replaces,
      as_node,
      checkpoint: isFork ? step.id : null,
    });
    if (runs) await post("continue", { thread, context: context || null });
    amend({ at: null, branch: null });
  }, close);

  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        save.mutate(undefined);
      }}
    >
      <div className="columns">
        <label className="field">
          <span>{t("Field")}</span>
          <select value={field} onChange={(event) => setField(event.target.value)}>
            {names.map((one) => (
              <option key={one}>{one}</option>
            ))}
          </select>
        </label>
        {forms.reduces[field] && (
          <label className="field">
            <span>{t("How")}</span>
            <select
              value={String(adds)}
              onChange={(event) => setAdds(event.target.value === "true")}
            >
              <option value="false">{t("Replace the value")}</option>
              <option value="true">{t("Add through its reducer")}</option>
            </select>
          </label>
        )}
      </div>
      <Loaded query={stored}>
        {() => <JsonField label={t("{0}, as JSON", t("Value"))} text={text} set={setText} />}
      </Loaded>
      {replaces && stored.data?.text === null && (
        <p className="muted">
          {t("The present value is secret or very long, so it is not shown.")}
        </p>
      )}
      <label className="check">
        <input type="checkbox" checked={runs} onChange={(event) => setRuns(event.target.checked)} />
        {t("Then run the next steps")}
      </label>
      {runs && <ContextField graph={graph} text={context} set={setContext} />}
      <Alert error={save.error} />
      <Buttons>
        <button className="primary" disabled={save.isPending || !stored.data}>
          {t(isFork ? "Fork" : "Save")}
        </button>
      </Buttons>
    </form>
  );
}

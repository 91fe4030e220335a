import { useMemo, useState } from "react";
import { useAction, useForms } from "../api";
import { post } from "../http";
import { Dialog } from "../parts/Dialog";
import { Form } from "../parts/Form";
import { ContextField } from "../parts/Json";
import { forInput } from "../parts/schemas";
import { Alert, Loaded } from "../parts/States";
import { go } from "../route";
import { t } from "../words";

/** A run with new input: on `thread` if that is given, and else on a new one. */
export function RunDialog({
  graphs,
  thread,
  close,
}: {
  graphs: string[];
  thread?: string;
  close: () => void;
}) {
  const [graph, setGraph] = useState(graphs[0]);
  const [name, setName] = useState("");
  const [context, setContext] = useState("");
  const forms = useForms(graph);
  const given = forms.data?.input_schema;
  const form = useMemo(() => given && forInput(given), [given]);
  const start = useAction(async (json: string) => {
    const body = { input: withMessages(json, form?.chats ?? []), context: context || null };
    if (thread) await post("continue", { ...body, thread });
    const id =
      thread ??
      (await post<{ thread: string }>("start", { ...body, graph, thread: name.trim() || null }))
        .thread;
    go("thread", { id });
  }, close);
  return (
    <Dialog title={t(thread ? "New input" : "New run")} close={close}>
      {!thread && (
        <div className="columns">
          <label className="field">
            <span>{t("Graph")}</span>
            <select value={graph} onChange={(event) => setGraph(event.target.value)}>
              {graphs.map((one) => (
                <option key={one}>{one}</option>
              ))}
            </select>
          </label>
          <label className="field">
            <span>{t("Thread id")}</span>
            <input
              value={name}
              placeholder={t("Made for you if empty")}
              onChange={(event) => setName(event.target.value)}
            />
          </label>
        </div>
      )}
      <Loaded query={forms}>
        {({ secrets }) => (
          <Form
            key={graph}
            schema={form?.schema}
            secrets={secrets}
            label={t("Input")}
            action={t("Run")}
            isBusy={start.isPending}
            submit={start.mutate}
          >
            <ContextField graph={graph} text={context} set={setContext} />
            <Alert error={start.error} />
          </Form>
        )}
      </Loaded>
    </Dialog>
  );
}

function withMessages(json: string, chats: string[]) {
  const input = JSON.parse(json);
  const texts = chats.filter((name) => typeof input?.[name] === "string");
  for (const name of texts) input[name] = [{ role: "user", content: input[name] }];
  return texts.length ? JSON.stringify(input) : json;
}

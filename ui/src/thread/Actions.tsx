import { Ban, GitBranch, MessageSquarePlus, Pencil, Play, RotateCcw, Square } from "lucide-react";
import { useState } from "react";
import { useAction } from "../api";
import { post } from "../http";
import { Dialog } from "../parts/Dialog";
import { Buttons, ContextField } from "../parts/Json";
import { Alert } from "../parts/States";
import { amend } from "../route";
import type { Step, Timeline } from "../types";
import { t, type Text } from "../words";
import { EditDialog } from "./EditDialog";
import { RunDialog } from "./RunDialog";

const CONFIRMED = {
  stop: [
    "stop",
    "Stop the run",
    "The step under way is abandoned. You can resume the thread later.",
  ],
  cancel: [
    "cancel",
    "Cancel the thread",
    "Its questions are closed, and nodes that have an undo function are undone. It cannot be resumed.",
  ],
  resume: [
    "continue",
    "Resume",
    "The thread goes on from where it stopped. Finished steps do not run again.",
  ],
  replay: [
    "continue",
    "Replay",
    "The steps after this one run again on a new branch, with all their effects, such as payments and messages.",
  ],
} satisfies Record<string, [route: string, title: Text, consequence: Text]>;

type Action = keyof typeof CONFIRMED | "edit" | "fork" | "input";

function useDialog(thread: Timeline, step: Step | undefined) {
  // The step is that at the time of the click, however the thread moves on.
  const [asked, setAsked] = useState<{ action: Action; step: Step }>();
  const shared = { thread: thread.id, graph: thread.served!, close: () => setAsked(undefined) };
  const button = (action: Action, Icon: typeof Play, label: Text, className = "") => (
    <button className={className} onClick={() => setAsked({ action, step: step! })}>
      <Icon /> {t(label)}
    </button>
  );
  const dialog =
    asked &&
    (asked.action === "input" ? (
      <RunDialog {...shared} graphs={[shared.graph]} />
    ) : asked.action === "edit" || asked.action === "fork" ? (
      <EditDialog {...shared} step={asked.step} isFork={asked.action === "fork"} />
    ) : (
      <Confirm {...shared} action={asked.action} step={asked.step} />
    ));
  return { button, dialog };
}

const isBusy = (thread: Timeline) => !!thread.run || thread.status === "running";

export function ThreadActions({ thread, head }: { thread: Timeline; head?: Step }) {
  const { button, dialog } = useDialog(thread, head);
  if (!thread.served) return null;
  const isOverdue = thread.questions.some(({ due }) => due && due < Date.now() / 1000);
  const canResume =
    head?.next && (thread.status !== "waiting" || !thread.questions.length || isOverdue);
  return (
    <div className="actions">
      {thread.run && button("stop", Square, "Stop")}
      {!isBusy(thread) && (
        <>
          {head && button("edit", Pencil, "Edit state")}
          {head?.next
            ? button("cancel", Ban, "Cancel", "danger")
            : button("input", MessageSquarePlus, "New input")}
          {canResume && button("resume", Play, "Resume", "primary")}
        </>
      )}
      {dialog}
    </div>
  );
}

export function StepActions({ thread, step }: { thread: Timeline; step: Step }) {
  const { button, dialog } = useDialog(thread, step);
  const isEarlier = step.seq > 0 && !step.ns && step.seq !== thread.head;
  return (
    <div className="actions">
      {thread.served && isEarlier && !isBusy(thread) && (
        <>
          {step.next && button("replay", RotateCcw, "Replay")}
          {button("fork", GitBranch, "Fork")}
        </>
      )}
      {dialog}
    </div>
  );
}

type ConfirmProps = {
  thread: string;
  graph: string;
  action: keyof typeof CONFIRMED;
  step: Step;
  close: () => void;
};

function Confirm({ thread, graph, action, step, close }: ConfirmProps) {
  const [route, title, consequence] = CONFIRMED[action];
  const [context, setContext] = useState("");
  const act = useAction(async () => {
    await post(route, {
      thread,
      context: context || null,
      ...(action === "replay" && { checkpoint: step.id }),
    });
    amend({ at: null, branch: null });
  }, close);
  return (
    <Dialog title={t(title)} close={close}>
      <p>{t(consequence)}</p>
      {action !== "stop" && <ContextField graph={graph} text={context} set={setContext} />}
      <Alert error={act.error} />
      <Buttons>
        <button onClick={close}>{t("Go back")}</button>
        <button
          className={route === "continue" ? "primary" : "primary danger"}
          disabled={act.isPending}
          onClick={() => act.mutate(undefined)}
        >
          {t(title)}
        </button>
      </Buttons>
    </Dialog>
  );
}

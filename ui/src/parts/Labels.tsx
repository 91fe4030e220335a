import { Clock } from "lucide-react";
import { useEffect, useReducer } from "react";
import { fromNow, moment, t, type Text } from "../words";

export const STATUSES: Record<string, [label: Text, tone: string]> = {
  running: ["Running", "busy"],
  waiting: ["Waiting", "warn"],
  completed: ["Completed", "good"],
  failed: ["Failed", "bad"],
  crashed: ["Crashed", "bad"],
  cancelled: ["Cancelled", "plain"],
  "timed out": ["Timed out", "bad"],
  "over budget": ["Over budget", "bad"],
  "undo failed": ["Undo failed", "bad"],
};

export const toneOf = (status: string) => STATUSES[status]?.[1] ?? "plain";

export function Status({ status }: { status: string }) {
  const label = STATUSES[status]?.[0] ?? (status === "queued" ? "Queued" : "Not begun");
  return <span className={`status ${toneOf(status)}`}>{t(label)}</span>;
}

function useTicking() {
  const [, tick] = useReducer((ticks: number) => ticks + 1, 0);
  useEffect(() => {
    const timer = setInterval(tick, 5000);
    return () => clearInterval(timer);
  }, []);
}

export function When({ at }: { at: number }) {
  useTicking();
  return <time title={moment(at)}>{fromNow(at)}</time>;
}

export function Deadline({ due }: { due?: number | null }) {
  useTicking();
  if (!due) return null;
  const left = due - Date.now() / 1000;
  return (
    <span className={`chip ${left < 0 ? "bad" : left < 86_400 ? "warn" : ""}`} title={moment(due)}>
      <Clock /> {left < 0 ? t("Overdue") : t("Due {0}", fromNow(due))}
    </span>
  );
}

const SERVERS_OWN = ["run_id", "thread_id", "assistant_id", "graph_id", "langgraph_auth_user_id"];

export const Metadata = ({ of }: { of: Record<string, unknown> }) =>
  Object.entries(of)
    .filter(([name]) => !SERVERS_OWN.includes(name))
    .map(([name, value]) => (
      <span className="chip" key={name} title={`${name}=${value}`}>
        <span>{`${name}=${value}`}</span>
      </span>
    ));

/** A graph with no name of its own has a default one, and goes by the one that it is served under. */
export const graphName = (thread: { graph: string; metadata?: Record<string, unknown> }) =>
  thread.graph && thread.graph !== "LangGraph"
    ? thread.graph
    : String(thread.metadata?.graph_id ?? "");

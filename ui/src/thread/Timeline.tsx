import { useVirtualizer } from "@tanstack/react-virtual";
import {
  Check,
  CornerDownRight,
  GitBranch,
  LoaderCircle,
  LogIn,
  Pause,
  Pencil,
  Undo2,
  X,
} from "lucide-react";
import { useEffect, useMemo, useRef, type KeyboardEvent } from "react";
import { toneOf } from "../parts/Labels";
import type { Step } from "../types";
import { duration, t } from "../words";
import { hasFailed, isUndo, pathOf, START, titleOf, type Row } from "./history";

const ROW_HEIGHT = 50;

/** How the work that is not finished stands. */
export function standingOf({ step, isCurrent }: Row, status: string) {
  if (isCurrent && (status === "running" || status === "queued")) return "busy";
  if (isCurrent && status === "waiting") return "warn";
  return step.failures || toneOf(status) === "bad" ? "bad" : "warn";
}

function markOf(row: Row, status: string) {
  const { source, nodes = [] } = row.step;
  if (source === "unfinished") {
    const tone = standingOf(row, status);
    return [{ busy: LoaderCircle, warn: Pause, bad: X }[tone], tone] as const;
  }
  if (hasFailed(row.step)) return [X, "bad"] as const;
  if (source) return [source === "fork" ? GitBranch : Pencil, "plain"] as const;
  if (nodes.some(isUndo)) return [Undo2, "warn"] as const;
  if (nodes[0] === START) return [LogIn, "plain"] as const;
  return nodes.length ? ([Check, "good"] as const) : ([CornerDownRight, "warn"] as const);
}

function noteOf({ step, isCurrent }: Row, status: string) {
  if (hasFailed(step)) return step.failures!.at(-1)!.error;
  if (step.reason && step.reason !== "cancelled") return step.reason;
  if (step.source !== "unfinished") return step.fields?.join(", ") || t("No change");
  if (isCurrent && status === "running") return t("Running");
  if (isCurrent && status === "waiting") return t("Waiting");
  return step.failures?.at(-1)!.error ?? t("Not finished");
}

function StepRow({ row, status, longest }: { row: Row; status: string; longest: number }) {
  const { step } = row;
  const [Icon, tone] = markOf(row, status);
  return (
    <>
      <span className={`mark ${tone}`}>
        <Icon className={tone === "busy" ? "spin" : ""} />
      </span>
      <span className="what">
        <strong>
          {step.ns && <span className="muted">{pathOf(step.ns).at(-1)} / </span>}
          {titleOf(step)}
        </strong>
        <span className="note">
          <Flags step={step} />
          <span>{noteOf(row, status)}</span>
        </span>
      </span>
      {step.seconds !== undefined && (
        <span className="cost">
          {duration(step.seconds)}
          {step.tokens ? (
            <small>{t("{0} tokens", step.tokens)}</small>
          ) : (
            <i style={{ width: `${Math.max((step.seconds / longest) * 44, 2)}px` }} />
          )}
        </span>
      )}
    </>
  );
}

const Flags = ({ step }: { step: Step }) => (
  <>
    {step.retries && <b className="warn">{t("Retries: {0}", step.retries)}</b>}
    {step.seq > 0 && step.nodes && step.failures && (
      <b className="bad">{t("Errors: {0}", step.failures.length)}</b>
    )}
    {step.answerers && (
      <b className="busy">{step.answerers.filter(Boolean).join(", ") || t("Answered")}</b>
    )}
  </>
);

type Props = { rows: Row[]; status: string; chosen?: number; choose: (index: number) => void };

export function Timeline({ rows, status, chosen, choose }: Props) {
  const list = useRef<HTMLDivElement>(null);
  const virtual = useVirtualizer({
    count: rows.length,
    getScrollElement: () => list.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 6,
    paddingStart: 6,
    paddingEnd: 6,
  });
  const longest = useMemo(
    () => rows.reduce((most, row) => Math.max(most, row.step.seconds ?? 0), 0),
    [rows],
  );
  useEffect(() => {
    if (chosen !== undefined) virtual.scrollToIndex(chosen);
  }, [chosen]);

  function move(event: KeyboardEvent) {
    const all = rows.length;
    const by = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -all, End: all }[
      event.key
    ];
    if (!by) return;
    event.preventDefault();
    choose(Math.min(Math.max((chosen ?? 0) + by, 0), all - 1));
  }

  return (
    <div
      ref={list}
      className="timeline"
      role="listbox"
      tabIndex={0}
      aria-label={t("Steps")}
      aria-activedescendant={chosen === undefined ? undefined : `row-${rows[chosen].key}`}
      onKeyDown={move}
    >
      <div style={{ height: virtual.getTotalSize() }}>
        {virtual.getVirtualItems().map(({ index, start }) => (
          <div
            key={rows[index].key}
            id={`row-${rows[index].key}`}
            role="option"
            aria-selected={index === chosen}
            aria-posinset={index + 1}
            aria-setsize={rows.length}
            className="step"
            style={{ top: start, height: ROW_HEIGHT, paddingLeft: 8 + 18 * rows[index].depth }}
            onClick={() => choose(index)}
          >
            <StepRow row={rows[index]} status={status} longest={longest} />
          </div>
        ))}
      </div>
    </div>
  );
}

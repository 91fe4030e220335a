import { useQuery } from "@tanstack/react-query";
import { ChevronLeft, CircleAlert, Hourglass, MessageCircleQuestion } from "lucide-react";
import { useMemo, useState } from "react";
import { Dialog } from "../parts/Dialog";
import { Deadline, graphName, Metadata, Status, toneOf, When } from "../parts/Labels";
import { QuestionCard } from "../parts/Question";
import { Alert, Boundary, Empty, Loaded, Loading } from "../parts/States";
import { address, amend, useRoute, useTitle } from "../route";
import { StepActions, ThreadActions } from "../thread/Actions";
import { Details } from "../thread/Details";
import { History, latestOf, START, type Row } from "../thread/history";
import { useStreamed, useTimeline } from "../thread/live";
import { Timeline } from "../thread/Timeline";
import type { Timeline as Thread } from "../types";
import { count, duration, money, t } from "../words";

const loadGraph = () => import("../thread/Graph").then((module) => module.default);
const SHOWN_QUESTIONS = 3;

export function ThreadView({ id }: { id: string }) {
  useTitle(id);
  const query = useTimeline(id);
  // React's `lazy` would hold a fallback in view for 300 ms.
  const Graph = useQuery({
    queryKey: ["code"],
    queryFn: loadGraph,
    staleTime: Infinity,
    gcTime: Infinity,
  }).data;
  return (
    <Loaded query={query}>
      {(thread) => (
        <Workspace key={thread.epoch} thread={thread} error={query.error} Graph={Graph} />
      )}
    </Loaded>
  );
}

export const useHistory = (thread: Thread) =>
  useMemo(() => new History(thread), [thread.steps, thread.unfinished]);

type Props = { thread: Thread; error: Error | null; Graph?: Awaited<ReturnType<typeof loadGraph>> };

function Workspace({ thread, error, Graph }: Props) {
  const { at, branch } = useRoute().params;
  const history = useHistory(thread);
  const tip = useMemo(() => history.tipFrom(parseInt(branch ?? at ?? "0")), [history, branch, at]);
  const rows = useMemo(() => history.rows(tip), [history, tip]);
  const streamed = useStreamed(thread);
  // With no step in the address, the view follows the thread's latest.
  const found = at ? rows.findIndex((row) => row.key === at) : -1;
  const chosen = found < 0 ? latestOf(rows) : found;
  const choose = (index: number) =>
    amend({ at: rows[index].key, branch: tip === thread.head ? null : tip });
  const isLive = tip === thread.head && (found < 0 || !!rows[chosen].isCurrent);
  const shared = { status: thread.status, rows, chosen, choose };
  return (
    <div className="workspace">
      <header className="thread-head">
        <a className="icon" href={address("threads")} title={t("Back to the threads")}>
          <ChevronLeft />
        </a>
        <div>
          <div className="facts">
            <h1>{thread.id}</h1>
            <Status status={thread.status} />
            <Metadata of={thread.metadata} />
          </div>
          <Totals thread={thread} rows={rows} />
        </div>
        <ThreadActions thread={thread} head={history.bySeq.get(thread.head)} />
      </header>
      <Alert error={error} />
      <Attention thread={thread} rows={tip === thread.head ? rows : []} />
      {rows.length ? (
        <div className="panes">
          <section className="pane">
            <header className="pane-head">
              <h2>{t("Steps")}</h2>
              {at && found >= 0 && (
                <button className="link" onClick={() => amend({ at: null })}>
                  {t("Follow the latest")}
                </button>
              )}
              {history.tips.length > 1 && (
                <select
                  aria-label={t("Branches")}
                  value={tip}
                  onChange={({ target: { value } }) =>
                    amend({ at: null, branch: +value === thread.head ? null : value })
                  }
                >
                  {history.tips.map((one) => (
                    <option key={one.seq} value={one.seq}>
                      {history.branchName(one)}
                    </option>
                  ))}
                </select>
              )}
            </header>
            <Timeline {...shared} />
          </section>
          <section className="pane canvas">
            <Boundary>
              {Graph ? <Graph {...shared} thread={thread.id} history={history} /> : <Loading />}
            </Boundary>
          </section>
          <section className="pane">
            <Details
              thread={thread.id}
              history={history}
              tip={tip}
              step={rows[chosen].step}
              streamed={isLive ? streamed : []}
              actions={<StepActions thread={thread} step={rows[chosen].step} />}
            />
          </section>
        </div>
      ) : (
        <Empty icon={Hourglass} title={t("No step has been recorded yet")} />
      )}
    </div>
  );
}

export function Totals({ thread, rows }: { thread?: Thread; rows: Row[] }) {
  const steps = rows.filter((row) => row.step.seq && !row.depth);
  const sum = (name: "seconds" | "tokens" | "cost") =>
    steps.reduce((total, row) => total + (row.step[name] ?? 0), 0);
  const [graph, tokens, cost] = [
    thread && (thread.served ?? graphName(thread)),
    sum("tokens"),
    sum("cost"),
  ];
  const facts = [
    [t("Graph"), graph],
    [t("Steps"), count(steps.length)],
    [t("Working time"), duration(sum("seconds"))],
    [t("Tokens"), tokens && count(tokens)],
    [t("Cost"), cost && money(cost)],
    [t("Began"), thread && <When at={thread.created} />],
  ] as const;
  return (
    <dl className="totals">
      {facts.map(
        ([name, value]) =>
          !!value && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

/** What keeps the thread from going on. */
function Attention({ thread, rows }: { thread: Thread; rows: Row[] }) {
  const [asked, setAsked] = useState<string>();
  const close = () => setAsked(undefined);
  const sinceInput = rows.slice(
    Math.max(
      rows.findLastIndex(({ step }) => step.nodes?.[0] === START),
      0,
    ),
  );
  const failure =
    toneOf(thread.status) === "bad" &&
    sinceInput.findLast(({ step }) => step.failures)?.step.failures!.at(-1);
  const questions = thread.run ? [] : thread.questions;
  return (
    <>
      {(failure || thread.error) && (
        <div className="notice bad cause">
          <CircleAlert />
          <p>
            <strong>{failure ? t("{0} failed.", failure.node) : t("The last run failed.")}</strong>{" "}
            <code>{failure ? failure.error : thread.error}</code>
          </p>
        </div>
      )}
      {thread.status === "failed" && rows.length > 0 && !failure && !thread.error && (
        <div className="notice bad">
          <CircleAlert />
          <p>
            {t(
              "The run failed between its nodes, as at a step limit. The program that ran it was given the error.",
            )}
          </p>
        </div>
      )}
      {thread.status === "crashed" && (
        <div className="notice bad">
          <CircleAlert />
          <p>
            {t(
              "The process that ran this thread died. Its finished steps are safe, and it can be resumed.",
            )}
          </p>
        </div>
      )}
      {questions.slice(0, SHOWN_QUESTIONS).map((question) => (
        <div className="notice warn waits" key={question.id}>
          <MessageCircleQuestion />
          <p>{question.summary || t("Asked by {0}", question.node)}</p>
          <Deadline due={question.due} />
          <button className={thread.served ? "primary" : ""} onClick={() => setAsked(question.id)}>
            {t(thread.served ? "Answer" : "View")}
          </button>
        </div>
      ))}
      {questions.length > SHOWN_QUESTIONS && (
        <a
          className="notice"
          href={address("inbox", { thread: thread.id, question: questions[SHOWN_QUESTIONS].id })}
        >
          {t("{0} more in the inbox", questions.length - SHOWN_QUESTIONS)}
        </a>
      )}
      {asked && (
        <Dialog title={t("Question")} close={close}>
          <QuestionCard thread={thread.id} id={asked} done={close} />
        </Dialog>
      )}
    </>
  );
}

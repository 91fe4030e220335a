import { ArrowUpRight, CheckCheck } from "lucide-react";
import { useEffect } from "react";
import { usePages } from "../api";
import { Deadline, graphName } from "../parts/Labels";
import { QuestionCard } from "../parts/Question";
import { Alert, Empty, Loaded } from "../parts/States";
import { address, amend, useRoute, useTitle } from "../route";
import type { Brief } from "../types";
import { t } from "../words";

type Item = Brief & { thread: string; graph: string };

export function useInbox() {
  const query = usePages<{ questions: Item[]; next: string | null }>("inbox");
  const listed = query.data?.pages.flatMap((page) => page.questions) ?? [];
  const questions = [...new Map(listed.map((one) => [one.thread + one.id, one])).values()];
  return { ...query, questions };
}

export function InboxView() {
  useTitle(t("Inbox"));
  const { thread, question } = useRoute().params;
  const inbox = useInbox();
  const [first] = inbox.questions;
  useEffect(() => {
    if (first && !question) amend({ thread: first.thread, question: first.id });
  }, [first, question]);
  const more = inbox.hasNextPage && (
    <button className="more" onClick={() => inbox.fetchNextPage()}>
      {t(first ? "Show more" : "Look in older threads")}
    </button>
  );
  const empty = (
    <Empty icon={CheckCheck} title={t("No open questions")}>
      <p>{t("When a run stops to ask a person, its question appears here.")}</p>
      {more}
    </Empty>
  );
  return (
    <div className="page">
      <div className="heading">
        <h1>{t("Inbox")}</h1>
        <p className="muted">{t("The earliest deadline comes first.")}</p>
      </div>
      {inbox.data && <Alert error={inbox.error} />}
      <Loaded query={inbox}>
        {() =>
          thread && question ? (
            <div className="inbox">
              <div className="card list">
                {inbox.questions.map((one) => (
                  <a
                    key={one.thread + one.id}
                    href={address("inbox", { thread: one.thread, question: one.id })}
                    aria-current={one.thread === thread && one.id === question}
                  >
                    <span className="facts">
                      <strong>{one.thread}</strong>
                      <Deadline due={one.due} />
                    </span>
                    <span className="summary">{one.summary || t("Asked by {0}", one.node)}</span>
                    <span className="muted">
                      {[graphName(one), one.node].filter(Boolean).join(" · ")}
                    </span>
                  </a>
                ))}
                {first ? more : empty}
              </div>
              <section className="card padded">
                <div className="heading">
                  <h2>{thread}</h2>
                  <a href={address("thread", { id: thread })}>
                    {t("Open the thread")} <ArrowUpRight />
                  </a>
                </div>
                <QuestionCard key={thread + question} thread={thread} id={question} />
              </section>
            </div>
          ) : (
            !first && <div className="card">{empty}</div>
          )
        }
      </Loaded>
    </div>
  );
}

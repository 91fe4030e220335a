import { keepPreviousData } from "@tanstack/react-query";
import { CircleAlert, Lightbulb, UserCheck } from "lucide-react";
import type { ReactNode } from "react";
import { useApi } from "../api";
import { get } from "../http";
import { Changes } from "../parts/Changes";
import { answeredBy } from "../parts/Question";
import { Loaded } from "../parts/States";
import { Value } from "../parts/Value";
import { amended, useRoute } from "../route";
import type { Details as Facts, Message, Outline, Step } from "../types";
import { duration, moment, money, t } from "../words";
import { Branches } from "./Branches";
import { Chat } from "./Chat";
import { checkpointOf, titleOf, type History } from "./history";

type Props = {
  thread: string;
  history: History;
  tip: number;
  step: Step;
  streamed: Message[];
  actions: ReactNode;
};

export function Details({ thread, history, tip, step, streamed, actions }: Props) {
  const at = checkpointOf(step);
  const query = useApi<Facts>("step", { thread, at }, { placeholderData: keepPreviousData });
  const chats = query.data?.chats ?? [];
  const hasChat = chats.length > 0 || streamed.length > 0;
  const tabs = {
    ...(hasChat && { chat: t("Chat") }),
    ...(step.seq && { changes: t("Changes") }),
    state: t("State"),
    branches: t("Branches"),
  };
  const asked = useRoute().params.tab ?? "";
  const tab = Object.hasOwn(tabs, asked) ? asked : Object.keys(tabs)[0];
  const facts = step.seq && !query.isPlaceholderData ? query.data : undefined;
  return (
    <>
      <header className="pane-head tall">
        <div>
          <h2>{titleOf(step)}</h2>
          <p className="muted">
            {[
              t("Step {0}", step.step),
              moment(step.at),
              step.seconds && duration(step.seconds),
              step.tokens && t("{0} tokens", step.tokens),
              step.cost && t("Cost {0}", money(step.cost)),
              step.actor,
            ]
              .filter(Boolean)
              .join(" · ")}
          </p>
        </div>
        {actions}
      </header>
      <Notes step={step} facts={facts} />
      <nav className="tabs">
        {Object.entries(tabs).map(([name, label]) => (
          <a key={name} href={amended({ tab: name })} aria-current={name === tab}>
            {label}
            {name === "branches" && history.tips.length > 1 && (
              <span className="count">{history.tips.length}</span>
            )}
          </a>
        ))}
      </nav>
      <Loaded query={query}>
        {() =>
          tab === "chat" ? (
            <Chat thread={thread} at={at} fields={chats} streamed={streamed} />
          ) : (
            <div className="tab" tabIndex={0}>
              {tab === "changes" && (
                <Changes key={at} thread={thread} before={step.parent ?? 0} after={at} />
              )}
              {tab === "state" && <State key={at} thread={thread} at={at} />}
              {tab === "branches" && <Branches thread={thread} history={history} tip={tip} />}
            </div>
          )
        }
      </Loaded>
    </>
  );
}

function Notes({ step, facts }: { step: Step; facts?: Facts }) {
  return (
    <div className="notes">
      {step.failures?.map(({ node, error }, index) => (
        <div className="notice bad" key={index}>
          <CircleAlert />
          <p>
            <strong>{node}</strong> <code>{error}</code>
          </p>
        </div>
      ))}
      {step.reason && !step.failures && step.reason !== "cancelled" && (
        <div className="notice warn">
          <Lightbulb />
          <p>{step.reason}</p>
        </div>
      )}
      {facts?.answers.map((answer, index) => (
        <div className="notice" key={index}>
          <UserCheck />
          <div>
            <div className="muted">
              <Value of={answer.question} open={1} />
            </div>
            {!answer.isLate && <Value of={answer.value} />}
            <p>{answeredBy(answer)}</p>
          </div>
        </div>
      ))}
      {facts?.reasons.map(({ reason, node: _, ...rest }, index) => (
        <div className="notice" key={index}>
          <Lightbulb />
          <p>
            {String(reason)}{" "}
            {Object.keys(rest).length > 0 && <code className="muted">{JSON.stringify(rest)}</code>}
          </p>
        </div>
      ))}
    </div>
  );
}

function State({ thread, at }: { thread: string; at: number }) {
  return (
    <Loaded query={useApi<Outline>("state", { thread, at })}>
      {(state) => (
        <Value
          of={state}
          open={3}
          more={(path, start) => get("state", { thread, at, start, path: JSON.stringify(path) })}
        />
      )}
    </Loaded>
  );
}

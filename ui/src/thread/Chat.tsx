import { keepPreviousData } from "@tanstack/react-query";
import { ChevronLeft, ChevronRight, ChevronsLeft, ChevronsRight, Wrench } from "lucide-react";
import { useLayoutEffect, useRef } from "react";
import { useApi } from "../api";
import { Loaded } from "../parts/States";
import { amend, useRoute } from "../route";
import type { Message } from "../types";
import { t, type Text } from "../words";

const ROLES = new Map<string, Text>([
  ["user", "User"],
  ["assistant", "Assistant"],
  ["system", "System"],
  ["tool", "Tool"],
]);

type Page = { total: number; start: number; messages: Message[] };
type Props = { thread: string; at: number; fields: string[]; streamed: Message[] };

export function Chat({ thread, at, fields, streamed }: Props) {
  const { from, field: asked } = useRoute().params;
  const field = fields.find((one) => one === asked) ?? fields[0] ?? "messages";
  const query = useApi<Page>(
    "messages",
    { thread, at, field, start: from },
    { placeholderData: keepPreviousData },
  );
  const list = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    isAtEnd.current = from === undefined;
    list.current?.scrollTo(0, 0);
  }, [from]);
  useLayoutEffect(() => {
    if (isAtEnd.current) list.current?.scrollTo(0, list.current.scrollHeight);
  });
  return (
    <Loaded query={query}>
      {(page) => {
        const stored = new Set(page.messages.map((one) => one.id));
        const coming = from === undefined ? streamed.filter((one) => !stored.has(one.id)) : [];
        return (
          <>
            {fields.length > 1 && (
              <div className="pager">
                <select
                  aria-label={t("Field")}
                  value={field}
                  onChange={(e) => amend({ field: e.target.value, from: null })}
                >
                  {fields.map((one) => (
                    <option key={one}>{one}</option>
                  ))}
                </select>
              </div>
            )}
            <div
              ref={list}
              className="chat"
              tabIndex={0}
              onScroll={({ currentTarget: box }) =>
                (isAtEnd.current = box.scrollHeight - box.scrollTop - box.clientHeight < 40)
              }
            >
              {page.messages.map((one, index) => (
                <Bubble key={page.start + index} message={one} />
              ))}
              {coming.map((one) => (
                <Bubble key={one.id} message={one} isComing />
              ))}
            </div>
            {page.total > page.messages.length && <Pager {...page} />}
          </>
        );
      }}
    </Loaded>
  );
}

function Pager({ total, start, messages: { length } }: Page) {
  const isLast = start + length >= total;
  const button = (
    title: Text,
    Icon: typeof ChevronLeft,
    from: number | null,
    disabled: boolean,
  ) => (
    <button className="icon" title={t(title)} disabled={disabled} onClick={() => amend({ from })}>
      <Icon />
    </button>
  );
  return (
    <div className="pager">
      {button("First", ChevronsLeft, 0, !start)}
      {button("Earlier", ChevronLeft, Math.max(start - length, 0), !start)}
      {t("{0}–{1} of {2}", start + 1, start + length, total)}
      {button("Later", ChevronRight, start + 2 * length < total ? start + length : null, isLast)}
      {button("Latest", ChevronsRight, null, isLast)}
    </div>
  );
}

function Bubble({ message, isComing }: { message: Message; isComing?: boolean }) {
  const { role, name, text, calls = [], tokens } = message;
  const known = ROLES.get(role);
  const marks = [known ? role : "other", isComing && "coming", message.isError && "failed"];
  return (
    <article className={["message", ...marks.filter(Boolean)].join(" ")}>
      <header>
        {[known ? t(known) : role, name, tokens && t("{0} tokens", tokens)]
          .filter(Boolean)
          .join(" · ")}
      </header>
      {text && <p dir="auto">{text}</p>}
      {message.isCut && <small className="muted">{t("The rest is under State.")}</small>}
      {calls.map((call, index) => (
        <div className="call" key={index}>
          <Wrench />
          <code>
            <b>{call.name}</b>{" "}
            {typeof call.args === "string" ? call.args : JSON.stringify(call.args)}
          </code>
        </div>
      ))}
    </article>
  );
}

import { useQuery } from "@tanstack/react-query";
import { createParser } from "eventsource-parser";
import { useEffect, useState } from "react";
import { client } from "../api";
import { get, request } from "../http";
import type { Message, Timeline } from "../types";

const [BUSY_INTERVAL, IDLE_INTERVAL] = [400, 1500];

/** Each look asks only for the steps that are new. */
export function useTimeline(thread: string) {
  const queryKey = ["timeline", thread];
  return useQuery<Timeline>({
    queryKey,
    structuralSharing: false,
    refetchInterval: ({ state: { data } }) =>
      data?.run || data?.status === "running" ? BUSY_INTERVAL : IDLE_INTERVAL,
    async queryFn({ signal }) {
      const known = client.getQueryData<Timeline>(queryKey);
      const since = { thread, after: known?.seq, epoch: known?.epoch };
      const news = await get<Timeline>("timeline", since, signal);
      // The server's run begins a little before the thread's, and ends a little after.
      const hasBegun = known?.run === news.run && known?.status === "running";
      if (news.run && news.status !== "running") news.status = hasBegun ? "running" : "queued";
      if (known?.epoch !== news.epoch) return news;
      if (known.seq === news.seq)
        return { ...news, steps: known.steps, unfinished: known.unfinished };
      return { ...news, steps: [...known.steps, ...news.steps] };
    },
  });
}

const textOf = (content: any): string =>
  Array.isArray(content)
    ? content.map(textOf).join("")
    : (content?.text ?? (typeof content === "string" ? content : ""));

type Reply = Message & { isOver?: boolean };

/** The replies that models are writing in the thread's run, if that run streams its messages. */
export function useStreamed({ id, run, head }: Timeline) {
  const [replies, setReplies] = useState<Reply[]>([]);
  useEffect(() => {
    if (!run) return;
    const stop = new AbortController();
    async function follow() {
      const url = `../threads/${encodeURIComponent(id)}/runs/${run}/stream`;
      const response = await request(url, { signal: stop.signal });
      const events = response.body!.pipeThrough(new TextDecoderStream()).getReader();
      const parser = createParser({
        onEvent: (one) => setReplies((all) => taking(all, one.event, one.data)),
      });
      for (let part; !(part = await events.read()).done;) parser.feed(part.value);
    }
    // Without the stream, each message still arrives with its step.
    follow().catch(() => {});
    return () => {
      stop.abort();
      setReplies([]);
    };
  }, [id, run]);
  // A finished reply stays in view until its step has arrived, or the next reply begins.
  useEffect(() => setReplies(ongoing), [head]);
  return replies;
}

const ongoing = (replies: Reply[]) => replies.filter((one) => !one.isOver);

function taking(replies: Reply[], event = "", data: string): Reply[] {
  if (event === "updates") return replies.map((one) => ({ ...one, isOver: true }));
  if (!/^messages($|\||\/partial)/.test(event)) return replies;
  const [{ id, type, content, chunk_position }] = JSON.parse(data);
  const known = replies.find((one) => one.id === id);
  const text = (type === "ai" ? "" : (known?.text ?? "")) + textOf(content);
  if (!text || (type !== "ai" && type !== "AIMessageChunk")) return replies;
  const reply = { id, role: "assistant", text, isOver: chunk_position === "last" };
  return known ? replies.map((one) => (one === known ? reply : one)) : [...ongoing(replies), reply];
}

import { useQuery } from "@tanstack/react-query";
import { createParser } from "eventsource-parser";
import { useEffect, useState } from "react";
import { client, get, request } from "../api";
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

/** The replies that models are writing in the thread's run, if that run streams its messages. */
export function useStreamed({ id, run, head }: Timeline) {
  const [replies, setReplies] = useState<Map<string, Message & { isOver?: boolean }>>(new Map());
  useEffect(() => {
    if (!run) return;
    const [found, stop] = [
      new Map<string, Message & { isOver?: boolean }>(),
      new AbortController(),
    ];
    const parser = createParser({
      onEvent({ event = "", data }) {
        const [mode, namespace] = event.split("|");
        if (mode === "updates" && !namespace) found.forEach((one) => (one.isOver = true));
        if (mode !== "messages" && mode !== "messages/partial") return;
        const [message] = JSON.parse(data);
        if (!["AIMessageChunk", "ai"].includes(message.type)) return;
        const before = message.type === "ai" ? "" : (found.get(message.id)?.text ?? "");
        const text = before + textOf(message.content);
        if (text) found.set(message.id, { id: message.id, role: "assistant", text });
      },
    });
    async function follow() {
      const url = `../threads/${encodeURIComponent(id)}/runs/${run}/stream`;
      const response = await request(url, { signal: stop.signal });
      const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
      for (let part; !(part = await reader.read()).done;) {
        parser.feed(part.value);
        setReplies(new Map(found));
      }
    }
    // Without the stream, each message still arrives with its step.
    follow().catch(() => {});
    return () => {
      stop.abort();
      setReplies(new Map());
    };
  }, [id, run]);
  // A reply whose node has ended stays in view until its step has arrived.
  useEffect(() => {
    replies.forEach((one) => one.isOver && (one.text = ""));
  }, [head]);
  return [...replies.values()].filter((one) => one.text);
}

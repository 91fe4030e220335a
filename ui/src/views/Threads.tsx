import { Search, SearchX, Workflow, X } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { useAbout, usePages } from "../api";
import { Deadline, graphName, Metadata, Status, STATUSES, When } from "../parts/Labels";
import { Alert, Empty, Loaded } from "../parts/States";
import { address, amend, amended, useRoute, useTitle } from "../route";
import type { Summary } from "../types";
import { t } from "../words";

export function ThreadsView() {
  useTitle(t("Threads"));
  const { search = "", status, graph } = useRoute().params;
  const query = usePages<{ threads: Summary[]; next: string | null }>("threads", {
    search: search.trim(),
    status,
    graph,
  });
  const canRun = !!useAbout().data?.graphs;
  return (
    <div className="page">
      <div className="heading">
        <h1>{t("Threads")}</h1>
        <SearchBox search={search} />
      </div>
      <div className="filters" role="group" aria-label={t("Status")}>
        {["", ...Object.keys(STATUSES)].map((one) => (
          <a key={one} href={amended({ status: one })} aria-current={(status ?? "") === one}>
            {t(STATUSES[one]?.[0] ?? "All")}
          </a>
        ))}
        {graph && (
          <a href={amended({ graph: "" })} aria-current title={t("Remove")}>
            {graph} <X />
          </a>
        )}
      </div>
      {query.data && <Alert error={query.error} />}
      <div className="card">
        <Loaded query={query}>
          {({ pages }) => {
            const threads = new Map(pages.flatMap((p) => p.threads).map((one) => [one.id, one]));
            if (threads.size) return <Table threads={[...threads.values()]} />;
            return search || status || graph ? (
              <Empty icon={SearchX} title={t("No thread matches")}>
                <p>{t("Search by the start of an id, or by metadata as name=value.")}</p>
                <a href={address("threads")}>{t("Clear the filters")}</a>
              </Empty>
            ) : (
              <Empty icon={Workflow} title={t("No threads yet")}>
                <p>
                  {canRun
                    ? t("Start one with New run, or call the server from your program.")
                    : t(
                        "Run a graph with a checkpointer on this store, and its threads appear here.",
                      )}
                </p>
              </Empty>
            );
          }}
        </Loaded>
      </div>
      {query.hasNextPage && (
        <button className="more" onClick={() => query.fetchNextPage()}>
          {t("Show more")}
        </button>
      )}
    </div>
  );
}

function SearchBox({ search }: { search: string }) {
  const input = useRef<HTMLInputElement>(null);
  const [text, setText] = useState(search);
  useEffect(() => setText(search), [search]);
  useEffect(() => {
    const timer = setTimeout(() => text !== search && amend({ search: text }), 150);
    return () => clearTimeout(timer);
  }, [text]);
  useEffect(() => {
    function focus(event: KeyboardEvent) {
      if (event.key !== "/" || (event.target as Element).closest("input, dialog")) return;
      event.preventDefault();
      input.current!.focus();
    }
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  return (
    <label className="search">
      <Search />
      <input
        ref={input}
        type="search"
        aria-label={t("Search")}
        placeholder={t("Start of an id, or name=value")}
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      <kbd>/</kbd>
    </label>
  );
}

function Table({ threads }: { threads: Summary[] }) {
  return (
    <table className="threads">
      <thead>
        <tr>
          <th>{t("Thread")}</th>
          <th>{t("Status")}</th>
          <th>{t("Graph")}</th>
          <th>{t("Metadata")}</th>
          <th className="number">{t("Updated")}</th>
        </tr>
      </thead>
      <tbody>
        {threads.map((thread) => (
          <tr key={thread.id}>
            <td>
              <a className="whole-row" href={address("thread", { id: thread.id })}>
                {thread.id}
              </a>
            </td>
            <td>
              <Status status={thread.status} /> <Deadline due={thread.due} />
            </td>
            <td>
              {graphName(thread) === thread.graph && thread.graph ? (
                <a className="muted" href={amended({ graph: thread.graph })}>
                  {thread.graph}
                </a>
              ) : (
                <span className="muted">{graphName(thread) || "—"}</span>
              )}
            </td>
            <td>
              <Metadata of={thread.metadata} />
            </td>
            <td className="number muted">
              <When at={thread.updated} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

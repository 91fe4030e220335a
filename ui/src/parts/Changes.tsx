import { ChevronLeft, ChevronRight, Equal } from "lucide-react";
import { useState } from "react";
import { useApi } from "../api";
import { get } from "../http";
import type { Outline, Path } from "../types";
import { t } from "../words";
import { Empty, Loaded } from "./States";
import { Value } from "./Value";

type Change = { path: Path; action: "added" | "removed" | "changed"; old: Outline; new: Outline };
type Pair = { thread: string; before: number; after: number };

const PAGE = 50;
const ACTIONS = { added: "Added", removed: "Removed", changed: "Changed" } as const;

const spelled = (path: Path) =>
  path.map((key, i) => (typeof key === "number" ? `[${key}]` : i ? `.${key}` : key)).join("");

export function Changes({ sideBySide, ...pair }: Pair & { sideBySide?: boolean }) {
  const [start, setStart] = useState(0);
  const query = useApi<{ total: number; changes: Change[] }>("changes", { ...pair, start });

  const side = (change: Change, index: number, side: "old" | "new") =>
    change.action === (side === "old" ? "added" : "removed") ? (
      sideBySide && <div className="side absent" />
    ) : (
      <div className={`side ${side}`}>
        <Value
          of={change[side]}
          open={3}
          more={(path, start) =>
            get("change", { ...pair, index, side, start, path: JSON.stringify(path) })
          }
        />
      </div>
    );

  return (
    <Loaded query={query}>
      {({ total, changes }) =>
        total === 0 ? (
          <Empty
            icon={Equal}
            title={t(sideBySide ? "The two states are the same" : "This step changed nothing")}
          />
        ) : (
          <div className={`changes ${sideBySide ? "side-by-side" : ""}`}>
            {changes.map((change, index) => (
              <section className="change" key={start + index}>
                <h4>
                  <code>{spelled(change.path)}</code>
                  {!sideBySide && <span className="muted">{t(ACTIONS[change.action])}</span>}
                </h4>
                {side(change, start + index, "old")}
                {side(change, start + index, "new")}
              </section>
            ))}
            {total > PAGE && (
              <div className="pager">
                <button
                  className="icon"
                  title={t("Earlier")}
                  disabled={!start}
                  onClick={() => setStart(start - PAGE)}
                >
                  <ChevronLeft />
                </button>
                {t("{0}–{1} of {2}", start + 1, start + changes.length, total)}
                <button
                  className="icon"
                  title={t("Later")}
                  disabled={start + PAGE >= total}
                  onClick={() => setStart(start + PAGE)}
                >
                  <ChevronRight />
                </button>
              </div>
            )}
          </div>
        )
      }
    </Loaded>
  );
}

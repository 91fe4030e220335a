import { ChevronLeft, GitBranch } from "lucide-react";
import { Changes } from "../parts/Changes";
import { Empty, Loaded } from "../parts/States";
import { address, amend, go, useRoute, useTitle } from "../route";
import { titleOf } from "../thread/history";
import { useTimeline } from "../thread/live";
import { Timeline } from "../thread/Timeline";
import type { Timeline as Thread } from "../types";
import { t } from "../words";
import { Totals, useHistory } from "./Thread";

const SIDES = ["left", "right"] as const;

export function CompareView({ id }: { id: string }) {
  useTitle(t("Compare branches"));
  return (
    <div className="page">
      <div className="heading">
        <a
          className="icon"
          href={address("thread", { id, tab: "branches" })}
          title={t("Open the thread")}
        >
          <ChevronLeft />
        </a>
        <h1>{t("Compare branches")}</h1>
        <p className="muted">{id}</p>
      </div>
      <Loaded query={useTimeline(id)}>{(thread) => <Comparison thread={thread} />}</Loaded>
    </div>
  );
}

function Comparison({ thread }: { thread: Thread }) {
  const { params } = useRoute();
  const history = useHistory(thread);
  if (history.tips.length < 2)
    return <Empty icon={GitBranch} title={t("This thread has one branch")} />;
  const tips = SIDES.map((side, index) =>
    history.tipFrom(Number(params[side] ?? history.tips[index].seq)),
  );
  const sides = tips.map((tip) => history.rows(tip));
  let shared = 0;
  while (sides[0][shared] && sides[0][shared].key === sides[1][shared]?.key) shared++;
  const last = sides[0].slice(0, shared).findLast((row) => !row.depth)?.step;
  return (
    <>
      {last && (
        <p className="muted">{t("They part after step {0}, {1}.", last.step, titleOf(last))}</p>
      )}
      <div className="columns">
        {SIDES.map((side, index) => {
          const rows = sides[index].slice(shared);
          return (
            <section className={`card branch ${side}`} key={side}>
              <header className="pane-head">
                <select
                  aria-label={t(side === "left" ? "Left branch" : "Right branch")}
                  value={tips[index]}
                  onChange={(event) => amend({ [side]: event.target.value })}
                >
                  {history.tips.map((one) => (
                    <option key={one.seq} value={one.seq}>
                      {history.branchName(one)}
                    </option>
                  ))}
                </select>
                <Totals rows={rows} />
              </header>
              <Timeline
                rows={rows}
                status={thread.status}
                choose={(at) =>
                  go("thread", { id: thread.id, branch: tips[index], at: rows[at].key })
                }
              />
            </section>
          );
        })}
      </div>
      <h2>{t("Where their states differ")}</h2>
      <Changes key={tips.join()} thread={thread.id} before={tips[0]} after={tips[1]} sideBySide />
    </>
  );
}

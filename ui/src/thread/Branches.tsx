import { Columns2, GitBranch } from "lucide-react";
import { Empty } from "../parts/States";
import { When } from "../parts/Labels";
import { address, amended } from "../route";
import { t } from "../words";
import { titleOf, type History, type Segment } from "./history";

type Props = { thread: string; history: History; tip: number };

export function Branches(props: Props) {
  if (props.history.tips.length < 2)
    return (
      <Empty icon={GitBranch} title={t("This thread has one branch")}>
        <p>{t("Replay or fork an earlier step to try another way. The history stays as it is.")}</p>
      </Empty>
    );
  return <Forks {...props} segments={props.history.roots} />;
}

function Forks({ segments, ...props }: Props & { segments: Segment[] }) {
  return (
    <ul className="forks">
      {segments.map((segment) => (
        <li key={segment.steps[0].seq}>
          <Stretch {...props} segment={segment} />
          {segment.forks.length > 0 && <Forks {...props} segments={segment.forks} />}
        </li>
      ))}
    </ul>
  );
}

function Stretch({ thread, history, tip, segment }: Props & { segment: Segment }) {
  const last = segment.steps.at(-1)!;
  const steps = segment.steps.filter((step) => step.source !== "input");
  const cut = steps.length > 5 ? [...steps.slice(0, 2), null, ...steps.slice(-2)] : steps;
  const way = <p>{cut.map((step) => (step ? titleOf(step) : "…")).join(" → ") || t("Start")}</p>;
  if (segment.forks.length) return <div className="stretch shared">{way}</div>;
  return (
    <div className="stretch" aria-current={last.seq === tip}>
      <div className="facts">
        <a href={amended({ branch: last.seq === history.thread.head ? null : last.seq, at: null })}>
          <strong>{history.branchName(last)}</strong>
        </a>
        {last.seq === history.thread.head && <span className="chip good">{t("Current")}</span>}
        <span className="muted">
          <When at={last.at} />
        </span>
        <span className="spacer" />
        {last.seq !== tip && (
          <a
            href={address("compare", {
              id: thread,
              left: Math.min(last.seq, tip),
              right: Math.max(last.seq, tip),
            })}
          >
            <Columns2 /> {t("Compare")}
          </a>
        )}
      </div>
      {way}
    </div>
  );
}

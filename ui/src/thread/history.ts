// A thread's steps as a tree of branches, and one branch as the rows of a timeline.

import type { Step, Timeline } from "../types";
import { t } from "../words";

export const START = "__start__";
export const END = "__end__";

export type Row = { key: string; step: Step; depth: number; isCurrent?: boolean };
export type Segment = { steps: Step[]; forks: Segment[] };

/** The nodes that lead to a subgraph. A number in a namespace tells one call from another. */
export const pathOf = (ns = "") =>
  !ns
    ? []
    : ns
        .split("|")
        .map((part) => part.split(":")[0])
        .filter((name) => !/^[\d.]*$/.test(name));

export const isUndo = (node: string) => node.startsWith("undo ");

export function titleOf(step: Step) {
  const [source, nodes] = [step.source, nodesOf(step)];
  if (source === "update") return t("State edited");
  if (source === "fork") return t("Replayed from here");
  if (source === "migration") return t("Migrated");
  if (source === "input" || nodes[0] === START) return t("Input");
  const names = nodes.map((node) => (isUndo(node) ? t("Undo {0}", node.slice(5)) : node));
  return names.join(", ") || t(step.reason === "cancelled" ? "Cancelled" : "Diverted");
}

export class History {
  readonly bySeq = new Map<number, Step>();
  /** The last step of each branch, in the order in which the branches began. */
  readonly tips: Step[] = [];
  readonly roots: Segment[];
  private readonly children = new Map<number, Step[]>();
  private readonly inside = new Map<number, Step[]>();
  private readonly unfinished: Map<number, Step[]>;

  constructor(readonly thread: Pick<Timeline, "steps" | "unfinished" | "head">) {
    for (const step of thread.steps) {
      this.bySeq.set(step.seq, step);
      const parent = this.bySeq.has(step.parent ?? 0) ? step.parent! : 0;
      const [index, key] = step.ns ? [this.inside, step.under ?? 0] : [this.children, parent];
      if (!index.get(key)?.push(step)) index.set(key, [step]);
    }
    this.unfinished = Map.groupBy(thread.unfinished, (step) => step.parent!);
    this.roots = (this.children.get(0) ?? []).map((step) => this.segment(step));
  }

  private segment(first: Step): Segment {
    const steps = [first];
    let next: Step[];
    while ((next = this.children.get(steps.at(-1)!.seq) ?? []).length === 1) steps.push(next[0]);
    if (!next.length) this.tips.push(steps.at(-1)!);
    return { steps, forks: next.map((step) => this.segment(step)) };
  }

  branchName = (tip: Step) => t("Branch {0}", this.tips.indexOf(tip) + 1);

  /** The top-level steps up to `seq`. */
  line(seq: number) {
    const steps = [];
    for (let step = this.bySeq.get(seq); step; step = this.bySeq.get(step.parent ?? 0))
      steps.push(step);
    return steps.reverse();
  }

  /** The end of a branch that passes through `seq`: the current one if it does, else the latest. */
  tipFrom(seq: number) {
    let step = this.bySeq.get(seq);
    while (step?.ns) step = this.bySeq.get(step.under ?? 0);
    if (!step || this.line(this.thread.head).includes(step)) return this.thread.head;
    for (let next; (next = this.children.get(step!.seq)?.at(-1));) step = next;
    return step!.seq;
  }

  rows(tip: number) {
    const rows: Row[] = [];
    this.addRows(rows, this.line(tip), 0, tip === this.thread.head);
    return rows;
  }

  /** A subgraph's steps are listed under the step that called it. */
  private addRows(rows: Row[], line: Step[], depth: number, isLive: boolean) {
    const add = (step?: Step) => {
      if (step && step.source !== "input" && !(depth && step.nodes?.[0] === START))
        rows.push({ key: String(step.seq), step, depth });
    };
    add(line[0]);
    line.forEach((step, index) => {
      const next: Step | undefined = line[index + 1];
      const isCurrent = isLive && !next;
      // What came before an older sibling of `next` is on that sibling's branch.
      const since = this.children.get(step.seq)?.findLast((one) => one.seq < next?.seq)?.seq ?? 0;
      for (const left of this.unfinished.get(step.seq) ?? [])
        if (isCurrent || (left.failures && !since))
          rows.push({ key: `${step.seq}.next`, step: left, depth, isCurrent });
      if (!next?.source) add(next);
      const inner = this.inside
        .get(step.seq)
        ?.filter(({ seq }) => since < seq && !(seq > next?.seq));
      for (const call of inner ? Map.groupBy(inner, (one) => one.ns).values() : [])
        this.addRows(rows, call, depth + 1, isCurrent);
      if (next?.source) add(next);
    });
  }
}

/** The row at which the branch stands now. */
export const latestOf = (rows: Row[]) => rows.findLastIndex((row) => row.isCurrent || !row.depth);

/** A step with no nodes is where the run turned away from its plan, perhaps after a failure. */
export const hasFailed = (step: Step) => !step.nodes && !step.source && !!step.failures;

export const nodesOf = (step: Step) =>
  hasFailed(step) ? [...new Set(step.failures!.map((one) => one.node))] : (step.nodes ?? []);

/** The checkpoint whose state a row shows. */
export const checkpointOf = (step: Step) => step.seq || step.parent!;

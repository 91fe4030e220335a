// The way that a branch has taken through its graph. A node's id is its path, as JSON.

import type { Shape } from "../types";
import { END, isUndo, pathOf, START, type Row } from "./history";

export type Walk = {
  visits: Map<string, number>;
  undone: Set<string>;
  /** For each node, the nodes that were planned right after it ran. */
  followed: Map<string, Set<string>>;
  /** The nodes that have run beside others, any of which may have led to the next. */
  parallel: Set<string>;
};

export const idOf = (path: string[], name: string) => JSON.stringify([...path, name]);

export function walk(rows: Row[], history: { bySeq: Map<number, Row["step"]> }): Walk {
  const found: Walk = {
    visits: new Map(),
    undone: new Set(),
    followed: new Map(),
    parallel: new Set(),
  };
  const visit = (id: string) => found.visits.set(id, (found.visits.get(id) ?? 0) + 1);
  visit(idOf([], START));
  const note = (step: Row["step"]) => {
    const path = pathOf(step.ns);
    for (const node of step.nodes ?? []) {
      if (isUndo(node)) {
        found.undone.add(JSON.stringify(node.slice(5).split("/")));
        continue;
      }
      const id = idOf(path, node);
      const after = found.followed.get(id) ?? new Set();
      const next = step.routes?.[node] ?? step.next ?? [END];
      if (!step.source) visit(id);
      if (step.nodes!.length > 1) found.parallel.add(id);
      for (const name of next.length ? next : [END]) after.add(name);
      found.followed.set(id, after);
      if (!step.next) found.visits.set(idOf(path, END), 1);
    }
  };
  for (const { step } of rows) {
    // The start of a subgraph has no row of its own.
    const before = step.ns && history.bySeq.get(step.parent ?? 0);
    if (before && before.nodes?.[0] === START) note(before);
    if (step.seq) note(step);
    else for (const node of step.finished ?? []) visit(idOf(pathOf(step.ns), node));
  }
  return found;
}

/** The shape with the nodes that ran but that it lacks, and the jumps that it does not declare. */
export function withWalk(
  shape: Shape | null,
  found: Walk,
  active: string[],
  path: string[] = [],
): Shape {
  const nodes = new Map(shape?.nodes.map((node) => [node.name, node]));
  const edges = [...(shape?.edges ?? [])];
  const hasInside = new Set<string>();
  for (const id of [...found.followed.keys(), ...active]) {
    const parts: string[] = JSON.parse(id);
    const name = parts[path.length];
    if (!name || name === START || path.some((part, index) => parts[index] !== part)) continue;
    if (!nodes.has(name)) nodes.set(name, { name });
    if (parts.length > path.length + 1) hasInside.add(name);
  }
  const after = (name: string) => found.followed.get(idOf(path, name));
  const reached = new Set(edges.filter((edge) => after(edge.source)).map((edge) => edge.target));
  const declared = new Set(edges.map((edge) => idOf([edge.source], edge.target)));
  const jumpers = new Set<string>();
  for (const source of [START, ...nodes.keys()])
    for (const target of after(source) ?? []) {
      const isExplained = found.parallel.has(idOf(path, source))
        ? reached.has(target) || (target === END && shape)
        : declared.has(idOf([source], target));
      if (isExplained || !(nodes.has(target) || target === END)) continue;
      edges.push({ source, target, conditional: true });
      jumpers.add(source);
    }
  const drawn = edges.filter(
    ({ source, implied }) => !implied || !jumpers.has(source) || after(source)!.has(END),
  );
  const opened = [...nodes.values()].map((node) =>
    node.subgraph || hasInside.has(node.name)
      ? { ...node, subgraph: withWalk(node.subgraph ?? null, found, active, [...path, node.name]) }
      : node,
  );
  return { name: shape?.name ?? "", nodes: opened, edges: drawn };
}

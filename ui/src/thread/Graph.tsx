import { keepPreviousData } from "@tanstack/react-query";
import {
  Background,
  Panel,
  ReactFlow,
  ReactFlowProvider,
  useReactFlow,
  type Node,
  type NodeProps,
} from "@xyflow/react";
import "@xyflow/react/dist/base.css";
import { Maximize, Minus, Plus, Undo2 } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import { useApi } from "../api";
import { Loaded } from "../parts/States";
import type { Shape } from "../types";
import { count, t } from "../words";
import {
  checkpointOf,
  END,
  hasFailed,
  isUndo,
  nodesOf,
  pathOf,
  START,
  type History,
  type Row,
} from "./history";
import { arrange, curve, type Box, type Line } from "./layout";
import { idOf, walk, withWalk, type Walk } from "./path";
import { standingOf } from "./Timeline";

const MOST_NODES = 150;

type Props = {
  thread: string;
  status: string;
  history: History;
  rows: Row[];
  chosen: number;
  choose: (index: number) => void;
};
type Marked = Box & { visits: number; tone?: string; isChosen: boolean; isUndone: boolean };

const idsOf = ({ step }: Row) =>
  nodesOf(step)
    .filter((node) => !isUndo(node))
    .map((node) => idOf(pathOf(step.ns), node));

export default function Graph(props: Props) {
  const top = props.rows.findLast((row) => !row.depth);
  const at = top ? checkpointOf(top.step) : props.history.thread.head;
  const query = useApi<Shape | null>(
    "shape",
    { thread: props.thread, at },
    { placeholderData: keepPreviousData },
  );
  return (
    <Loaded query={query}>
      {(shape) => (
        <ReactFlowProvider>
          <Canvas {...props} shape={shape} />
        </ReactFlowProvider>
      )}
    </Loaded>
  );
}

/** A graph that is too large to read is cut down to the nodes that ran last. */
function legible(shape: Shape, rows: Row[]): Shape {
  if (shape.nodes.length <= MOST_NODES) return shape;
  const latest = rows.filter((row) => !row.depth).flatMap((row) => row.step.nodes ?? []);
  const kept = new Set([...new Set(latest.reverse())].slice(0, MOST_NODES));
  const isKept = (name: string) => kept.has(name) || name === END;
  return {
    ...shape,
    nodes: shape.nodes.filter((node) => kept.has(node.name)),
    edges: shape.edges.filter((edge) => kept.has(edge.source) && isKept(edge.target)),
  };
}

function Canvas({ shape, status, history, rows, chosen, choose }: Props & { shape: Shape | null }) {
  const until = rows[chosen].isCurrent ? Infinity : checkpointOf(rows[chosen].step);
  const past = useMemo(() => rows.filter(({ step }) => checkpointOf(step) <= until), [rows, until]);
  const whole = useMemo(() => walk(rows, history), [rows]);
  const taken = useMemo(() => (past.length < rows.length ? walk(past, history) : whole), [past]);
  const left = rows.filter((row) => !row.step.seq);
  const full = withWalk(shape, whole, left.flatMap(idsOf));
  const shown = legible(full, past);
  const drawing = useMemo(() => arrange(shown), [JSON.stringify(shown)]);

  const active = past.filter(
    (row) =>
      hasFailed(row.step) ||
      (!row.step.seq && (row === rows[chosen] || (until === Infinity && row.isCurrent))),
  );
  const tones = new Map(
    active.flatMap((row) => idsOf(row).map((id) => [id, standingOf(row, status)])),
  );
  const chosenIds = idsOf(rows[chosen]);
  const boxes = drawing.boxes.map((box): Node<Marked> => ({
    id: box.id,
    type: "box",
    position: { x: box.x, y: box.y },
    width: box.width,
    height: box.height,
    zIndex: box.kind === "group" ? 0 : 2,
    data: {
      ...box,
      visits: taken.visits.get(box.id) ?? 0,
      tone: tones.get(box.id),
      isChosen: chosenIds.includes(box.id) && !rows[chosen].step.source && !tones.has(box.id),
      isUndone: taken.undone.has(box.id),
    },
  }));
  const lines: Node = {
    id: "lines",
    type: "lines",
    position: { x: 0, y: 0 },
    width: drawing.width,
    height: drawing.height,
    zIndex: 1,
    style: { pointerEvents: "none" },
    data: {
      lines: drawing.lines.map((line) => ({ ...line, isTaken: isTaken(line, taken, tones) })),
    },
  };

  const flow = useReactFlow();
  const frame = useRef<HTMLDivElement>(null);
  const [{ width, height }, setSize] = useState({ width: 0, height: 0 });
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setSize(entry.contentRect));
    observer.observe(frame.current!);
    return () => observer.disconnect();
  }, []);
  const fitting = Math.min((width - 48) / drawing.width, (height - 48) / drawing.height, 1.1);
  const fit = () => flow.setCenter(drawing.width / 2, drawing.height / 2, { zoom: fitting });
  // A drawing that would be too small to read follows the chosen step instead.
  const focus = fitting < 0.45 ? drawing.boxes.find((box) => box.id === chosenIds[0]) : undefined;
  useEffect(() => {
    if (!width) return;
    if (focus) flow.setCenter(focus.x + focus.width / 2, focus.y + focus.height / 2, { zoom: 0.9 });
    else fit();
  }, [drawing, width, height, focus]);

  function chooseVisit(id: string) {
    const index = rows.findLastIndex((row) => idsOf(row).includes(id));
    if (index >= 0) choose(index);
  }

  return (
    <ReactFlow
      ref={frame}
      aria-label={t("Graph")}
      nodes={[lines, ...boxes]}
      nodeTypes={NODE_TYPES}
      minZoom={0.05}
      nodesDraggable={false}
      nodesConnectable={false}
      nodesFocusable={false}
      elementsSelectable={false}
      onNodeClick={(_, node) => chooseVisit(node.id)}
      attributionPosition="bottom-right"
    >
      <Background gap={18} color="var(--line-strong)" />
      {shown !== full && (
        <Panel position="top-left" className="chip">
          {t("{0} of {1} nodes: those that ran last", shown.nodes.length, full.nodes.length)}
        </Panel>
      )}
      <Panel position="bottom-left" className="zoom">
        <button className="icon" title={t("Zoom in")} onClick={() => flow.zoomIn()}>
          <Plus />
        </button>
        <button className="icon" title={t("Zoom out")} onClick={() => flow.zoomOut()}>
          <Minus />
        </button>
        <button className="icon" title={t("Show the whole graph")} onClick={fit}>
          <Maximize />
        </button>
      </Panel>
    </ReactFlow>
  );
}

function isTaken(
  { path, source, target, conditional, implied }: Line,
  taken: Walk,
  active: Map<string, string>,
) {
  const [from, to] = [idOf(path, source), idOf(path, target)];
  if (taken.followed.get(from)?.has(target)) return true;
  return (
    !conditional &&
    taken.visits.has(from) &&
    ((target === END && !implied) || taken.visits.has(to) || active.has(to))
  );
}

function BoxNode({ data }: NodeProps<Node<Marked>>) {
  const { kind, name, visits, tone, added, isChosen, isUndone } = data;
  const marks = [kind, tone, visits && "visited", isChosen && "chosen", added && "added"];
  const label = kind !== "terminal" ? name : data.width > 20 && t(name === START ? "Start" : "End");
  return (
    <div
      className={["box", ...marks.filter(Boolean)].join(" ")}
      title={added ? t("{0}, added at run time", name) : name}
    >
      {isUndone && <Undo2 aria-label={t("Undone")} />}
      {added && <Plus />}
      <span>{label}</span>
      {visits > 1 && kind !== "terminal" && <b>×{count(visits)}</b>}
    </div>
  );
}

function LinesNode({ data }: NodeProps<Node<{ lines: (Line & { isTaken: boolean })[] }>>) {
  return (
    <svg className="lines">
      {["open", "taken"].map((name) => (
        <marker
          key={name}
          id={name}
          className={name}
          markerUnits="userSpaceOnUse"
          markerWidth={9}
          markerHeight={9}
          refX={8}
          refY={4.5}
          orient="auto"
        >
          <path d="M0,0.5 L8.5,4.5 L0,8.5 Z" />
        </marker>
      ))}
      {data.lines.map(({ points, at, label, conditional, isTaken }, index) => (
        <g key={index} className={isTaken ? "taken" : "open"}>
          <path
            d={curve(points)}
            strokeDasharray={conditional ? "5 4" : undefined}
            markerEnd={`url(#${isTaken ? "taken" : "open"})`}
          />
          {at && <text {...at}>{label}</text>}
        </g>
      ))}
    </svg>
  );
}

const NODE_TYPES = { box: BoxNode, lines: LinesNode };

import { Graph, layout } from "@dagrejs/dagre";
import type { Shape } from "../types";
import { END, START } from "./history";
import { idOf } from "./path";

type Point = { x: number; y: number };
export type Box = Point & {
  id: string;
  name: string;
  width: number;
  height: number;
  kind: "node" | "terminal" | "group";
  added?: boolean;
};
export type Line = Shape["edges"][number] & { path: string[]; points: Point[]; at?: Point };
type Drawing = { boxes: Box[]; lines: Line[]; width: number; height: number };

const [PADDING, TITLE, WIDEST] = [18, 26, 260];
const ruler = document.createElement("canvas").getContext("2d")!;

function widthOf(text: string, size: number) {
  ruler.font = `500 ${size}px ${getComputedStyle(document.body).fontFamily}`;
  return Math.min(Math.ceil(ruler.measureText(text).width), WIDEST);
}

/** Each subgraph is laid out on its own, and then placed as one large node. */
export function arrange(shape: Shape, path: string[] = []): Drawing {
  const graph = new Graph().setGraph({ nodesep: 26, edgesep: 16, ranksep: 38 });
  const inner = new Map<string, Drawing>();
  // The library keeps nodes in a plain object, where a name such as "constructor" is taken.
  const key = (name: string) => idOf([], name);
  const ends = [START, END].filter((name) =>
    shape.edges.some((e) => e.source === name || e.target === name),
  );
  for (const name of ends)
    graph.setNode(key(name), path.length ? { width: 12, height: 12 } : { width: 64, height: 26 });
  for (const { name, subgraph } of shape.nodes) {
    const drawing = subgraph && inner.set(name, arrange(subgraph, [...path, name])).get(name);
    const width = Math.max(widthOf(name, 13) + 44, 96, (drawing?.width ?? 0) + 2 * PADDING);
    graph.setNode(key(name), {
      width,
      height: drawing ? drawing.height + TITLE + 2 * PADDING - 8 : 38,
    });
  }
  const edges = shape.edges.filter(
    (e) => graph.hasNode(key(e.source)) && graph.hasNode(key(e.target)),
  );
  for (const { source, target, label } of edges.toReversed())
    graph.setEdge(
      key(source),
      key(target),
      label ? { width: widthOf(label, 11) + 12, height: 16, labelpos: "c" } : {},
    );
  layout(graph);

  const boxes: Box[] = [];
  const lines: Line[] = edges.map((edge) => {
    const { points, x, y } = graph.edge(key(edge.source), key(edge.target));
    return { ...edge, path, points, at: edge.label ? { x, y } : undefined };
  });
  for (const { name, added } of [...ends.map((name) => ({ name, added: false })), ...shape.nodes]) {
    const { x, y, width, height } = graph.node(key(name));
    const drawing = inner.get(name);
    const kind = drawing ? "group" : ends.includes(name) ? "terminal" : "node";
    const corner = { x: x - width / 2, y: y - height / 2 };
    boxes.push({ id: idOf(path, name), name, added, kind, width, height, ...corner });
    if (!drawing) continue;
    const placed = shifted(drawing, x - drawing.width / 2, corner.y + TITLE + PADDING - 8);
    boxes.push(...placed.boxes);
    lines.push(...placed.lines);
  }
  // The library's own bounds leave out edges that pass beside the nodes.
  const { width = 0, height = 0 } = graph.graph();
  const xs = lines.flatMap((line) => line.points.map((point) => point.x));
  const [left, right] = [Math.min(0, ...xs), Math.max(width, 0, ...xs)];
  return shifted({ boxes, lines, width: right - left, height: Math.max(height, 0) }, -left, 0);
}

function shifted(drawing: Drawing, x: number, y: number): Drawing {
  const moved = <T extends Point>(point: T) => ({ ...point, x: point.x + x, y: point.y + y });
  const lines = drawing.lines.map((one) => ({
    ...one,
    points: one.points.map(moved),
    at: one.at && moved(one.at),
  }));
  return { ...drawing, boxes: drawing.boxes.map(moved), lines };
}

/** A smooth line that begins and ends at the outer points, and bends towards the others. */
export function curve(points: Point[]) {
  const parts = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2];
    return `Q${point.x},${point.y} ${(point.x + next.x) / 2},${(point.y + next.y) / 2}`;
  });
  return `M${points[0].x},${points[0].y} ${parts.join(" ")} L${points.at(-1)!.x},${points.at(-1)!.y}`;
}

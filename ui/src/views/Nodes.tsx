import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  Legend,
  LinearScale,
  Tooltip,
} from "chart.js";
import { ChartBar } from "lucide-react";
import { useEffect, useRef } from "react";
import { useApi } from "../api";
import { Empty, Loaded } from "../parts/States";
import { amend, useRoute, useTitle } from "../route";
import { useTheme } from "../theme";
import { count, duration, money, t, type Text } from "../words";

Chart.register(BarController, BarElement, CategoryScale, LinearScale, Legend, Tooltip);

type Measure = "runs" | "median" | "p95" | "failures" | "retries" | "tokens" | "cost";
type Row = Record<Measure, number> & { graph: string; node: string };
type Series = [measure: Measure, colour: string];

const BARS = 8;
const MEASURES: Record<Measure, [label: Text, format: (value: number) => string]> = {
  runs: ["Runs", count],
  median: ["Median", duration],
  p95: ["95th percentile", duration],
  failures: ["Failures", count],
  retries: ["Retries", count],
  tokens: ["Tokens", count],
  cost: ["Cost", money],
};

export default function NodesView() {
  useTitle(t("Nodes"));
  const { graph = "", limit = "100" } = useRoute().params;
  const query = useApi<{ threads: number; nodes: Row[] }>("nodes", { limit });
  const graphs = [...new Set(query.data?.nodes.map((row) => row.graph))];
  return (
    <div className="page">
      <div className="heading">
        <h1>{t("Nodes")}</h1>
        <p className="muted">{query.data && t("Threads read: {0}", query.data.threads)}</p>
        {graphs.length > 1 && (
          <select
            aria-label={t("Graph")}
            value={graph}
            onChange={(e) => amend({ graph: e.target.value })}
          >
            <option value="">{t("All graphs")}</option>
            {graphs.filter(Boolean).map((one) => (
              <option key={one}>{one}</option>
            ))}
          </select>
        )}
        <select
          aria-label={t("Threads")}
          value={limit}
          onChange={(e) => amend({ limit: e.target.value })}
        >
          {[20, 100, 1000].map((one) => (
            <option key={one} value={one}>
              {t("Latest {0} threads", one)}
            </option>
          ))}
        </select>
      </div>
      <Loaded query={query}>
        {({ nodes }) => <Figures rows={nodes.filter((row) => !graph || row.graph === graph)} />}
      </Loaded>
    </div>
  );
}

function Figures({ rows }: { rows: Row[] }) {
  if (!rows.length)
    return (
      <div className="card">
        <Empty icon={ChartBar} title={t("No node has run yet")} />
      </div>
    );
  const measures = Object.keys(MEASURES) as Measure[];
  const isPriced = rows.some((row) => row.cost);
  return (
    <>
      <div className="charts">
        <Bars
          title="Latency"
          rows={rows}
          series={[
            ["median", "--accent"],
            ["p95", "--busy"],
          ]}
          none="No node has run yet"
        />
        <Bars
          title="Failures"
          rows={rows}
          series={[
            ["failures", "--bad"],
            ["retries", "--warn"],
          ]}
          none="No node has failed"
        />
        <Bars
          title="Tokens"
          rows={rows}
          series={[["tokens", "--accent"]]}
          none="No model has reported tokens"
        />
        <Bars
          title="Cost"
          rows={rows}
          series={[["cost", "--busy"]]}
          none="Give the graph a Budget with prices to see its cost"
        />
      </div>
      <div className="card">
        <table>
          <thead>
            <tr>
              <th>{t("Node")}</th>
              <th>{t("Graph")}</th>
              {measures.map((one) => (
                <th key={one} className="number">
                  {t(MEASURES[one][0])}
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {rows.map((row) => (
              <tr key={`${row.graph} ${row.node}`}>
                <th scope="row">{row.node}</th>
                <td className="muted">{row.graph || "—"}</td>
                {measures.map((one) => (
                  <td key={one} className={`number ${row[one] ? "" : "muted"}`}>
                    {one === "cost" && !isPriced ? "—" : MEASURES[one][1](row[one])}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
    </>
  );
}

function Bars({
  title,
  rows,
  series,
  none,
}: {
  title: Text;
  rows: Row[];
  series: Series[];
  none: Text;
}) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const theme = useTheme();
  const size = (row: Row) => series.reduce((sum, [measure]) => sum + row[measure], 0);
  const top = rows
    .filter(size)
    .toSorted((a, b) => size(b) - size(a))
    .slice(0, BARS);
  useEffect(() => {
    if (!canvas.current) return;
    const chart = draw(canvas.current, top, series);
    return () => chart.destroy();
  }, [JSON.stringify(top), theme]);
  return (
    <section className="card padded">
      <h2>{t(title)}</h2>
      <div className="chart" style={{ minHeight: 64 + 26 * top.length }}>
        {top.length ? (
          <canvas ref={canvas} role="img" aria-label={t(title)} />
        ) : (
          <p className="muted">{t(none)}</p>
        )}
      </div>
    </section>
  );
}

function draw(canvas: HTMLCanvasElement, rows: Row[], series: Series[]) {
  const style = getComputedStyle(canvas);
  const colour = (name: string) => style.getPropertyValue(name);
  const format = MEASURES[series[0][0]][1];
  const stacked = series[0][0] === "failures";
  Chart.defaults.color = colour("--muted");
  Chart.defaults.font.family = style.fontFamily;
  return new Chart(canvas, {
    type: "bar",
    data: {
      labels: rows.map(({ node }) => (node.length > 28 ? `${node.slice(0, 27)}…` : node)),
      datasets: series.map(([measure, name]) => ({
        label: t(MEASURES[measure][0]),
        data: rows.map((row) => row[measure]),
        backgroundColor: colour(name),
        borderRadius: 3,
        maxBarThickness: 14,
      })),
    },
    options: {
      indexAxis: "y",
      animation: false,
      maintainAspectRatio: false,
      scales: {
        x: {
          stacked,
          grid: { color: colour("--line") },
          border: { display: false },
          ticks: {
            maxTicksLimit: 6,
            precision: format === count ? 0 : undefined,
            callback: (value) => format(Number(value)),
          },
        },
        y: {
          stacked,
          grid: { display: false },
          ticks: { color: colour("--text"), autoSkip: false },
        },
      },
      plugins: {
        legend: {
          display: series.length > 1,
          align: "end",
          labels: { boxWidth: 10, boxHeight: 10 },
        },
        tooltip: {
          callbacks: { label: (one) => `${one.dataset.label}: ${format(one.parsed.x!)}` },
        },
      },
    },
  });
}

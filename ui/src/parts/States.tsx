import { CircleAlert, LoaderCircle, SearchX, Unplug, type LucideIcon } from "lucide-react";
import { Component, type ReactNode } from "react";
import { isStatus } from "../http";
import { t } from "../words";

export function Empty(props: { icon: LucideIcon; title: string; children?: ReactNode }) {
  return (
    <div className="empty">
      <props.icon />
      <h2>{props.title}</h2>
      {props.children}
    </div>
  );
}

export const Loading = () => (
  <div className="empty loading" role="status" aria-label={t("Loading")}>
    <LoaderCircle className="spin" />
  </div>
);

const told = (error: Error) =>
  isStatus(error, 0) ? t("The server does not answer. Check that it is running.") : error.message;

export function Problem({ error, retry }: { error: Error; retry: () => void }) {
  const [icon, title] = isStatus(error, 0)
    ? [Unplug, t("No connection")]
    : isStatus(error, 404)
      ? [SearchX, t("Not found")]
      : [CircleAlert, t("This cannot be shown")];
  return (
    <Empty icon={icon} title={title}>
      <p role="alert">{told(error)}</p>
      <button onClick={() => retry()}>{t("Try again")}</button>
    </Empty>
  );
}

/** A problem beside what is still shown. */
export const Alert = ({ error }: { error: Error | null }) =>
  error && (
    <div className="notice bad" role="alert">
      <CircleAlert />
      <p>{told(error)}</p>
    </div>
  );

type Query<T> = { data: T | undefined; error: Error | null; refetch: () => void };

export function Loaded<T>({
  query,
  children,
}: {
  query: Query<T>;
  children: (data: T) => ReactNode;
}) {
  if (query.data !== undefined) return children(query.data);
  return query.error ? <Problem error={query.error} retry={query.refetch} /> : <Loading />;
}

export class Boundary extends Component<{ children: ReactNode; fallback?: ReactNode }> {
  state: { error?: Error } = {};
  static getDerivedStateFromError = (error: Error) => ({ error });

  render() {
    if (!this.state.error) return this.props.children;
    return (
      this.props.fallback ?? <Problem error={this.state.error} retry={() => location.reload()} />
    );
  }
}

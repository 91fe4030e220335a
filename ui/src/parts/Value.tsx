import { ChevronRight } from "lucide-react";
import { useState } from "react";
import type { Outline, Path } from "../types";
import { t } from "../words";
import { Alert } from "./States";

/** Fetches the part of a value at `path`, from its item or character `start` on. */
export type More = (path: Path, start: number) => Promise<Outline>;

type Props = { of: Outline; more?: More; path?: Path; open?: number };

const SHORT_LIST = 8;

function useGrowing({ of, more, path = [] }: Props) {
  const [added, setAdded] = useState<Outline[]>([]);
  const [error, setError] = useState<Error | null>(null);
  const [isBusy, setBusy] = useState(false);
  const parts = [of, ...added];
  const items = parts.flatMap((part) => part.items ?? []);
  const text = parts.map((part) => part.text ?? "").join("");
  // The server counts code points.
  const shown = of.items ? items.length : of.size > 1000 ? [...text].length : of.size;
  function grow() {
    setBusy(true);
    more?.(path, shown)
      .then((part) => setAdded([...added, part]), setError)
      .finally(() => setBusy(false));
  }
  const rest = shown < of.size && (
    <>
      <button className="link" disabled={isBusy} onClick={grow}>
        {t("Show more ({0} left)", of.size - shown)}
      </button>
      <Alert error={error} />
    </>
  );
  return { items, text, rest };
}

/** Give it a `key` that changes with `of`. `open` is how many levels start unfolded. */
export function Value(props: Props) {
  const { of, more, path = [], open = 2 } = props;
  const { items, text, rest } = useGrowing(props);
  if (!of.items)
    return (
      <span className={`value ${of.kind}`}>
        {text || '""'} {rest}
      </span>
    );
  if (!of.size) return <span className="value literal">{of.kind === "list" ? "[]" : "{}"}</span>;
  return (
    <div className="entries">
      {items.map(([name, item]) => (
        <Entry
          key={name}
          name={name}
          of={item}
          more={more}
          path={[...path, name]}
          open={open - 1}
        />
      ))}
      {rest}
    </div>
  );
}

function Entry({ name, ...props }: Props & { name: string | number }) {
  const { of, open = 0 } = props;
  const [isOpen, setOpen] = useState(open > 0 && (of.kind === "map" || of.size <= SHORT_LIST));
  if (!of.items || !of.size)
    return (
      <div className="entry">
        <span className="name">{name}</span>
        <Value {...props} />
      </div>
    );
  return (
    <div>
      <button className="fold" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        <ChevronRight />
        <span className="name">{name}</span>
        <span className="size">{of.kind === "list" ? `[${of.size}]` : `{${of.size}}`}</span>
        {!isOpen && <span className="gist">{gist(of)}</span>}
      </button>
      {isOpen && <Value {...props} open={open > 0 ? open : 1} />}
    </div>
  );
}

const gist = (of: Outline) =>
  of
    .items!.flatMap(([, item]) => item.text?.slice(0, 80) || [])
    .slice(0, 4)
    .join(" · ");

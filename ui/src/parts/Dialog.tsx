import { X } from "lucide-react";
import { useEffect, useId, useRef, type ReactNode } from "react";
import { t } from "../words";

export function Dialog(props: { title: string; close: () => void; children: ReactNode }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const title = useId();
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current!.showModal();
    return () => opener?.focus();
  }, []);
  return (
    <dialog ref={dialog} onClose={props.close} aria-labelledby={title}>
      <h2 id={title}>{props.title}</h2>
      {props.children}
      <button className="icon close" title={t("Close")} onClick={props.close}>
        <X />
      </button>
    </dialog>
  );
}

import { Eye } from "lucide-react";
import { useAbout } from "../api";
import { t } from "../words";

export function Unserved() {
  const isReadOnly = !useAbout().data?.graphs;
  return (
    <div className="notice">
      <Eye />
      <p>
        {isReadOnly
          ? t("To answer, edit or run threads, use stepwell serve.")
          : t("This server does not serve this thread's graph, so the thread is read-only.")}
      </p>
    </div>
  );
}

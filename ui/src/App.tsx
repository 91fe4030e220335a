import { ChartBar, Compass, Eye, Inbox, List, LogOut, Moon, Plus, Sun } from "lucide-react";
import { lazy, Suspense, useState } from "react";
import { setKey, useAbout } from "./api";
import { hasKey, isStatus } from "./http";
import { Boundary, Empty, Loading, Problem } from "./parts/States";
import { address, useRoute } from "./route";
import { switchTheme, useTheme } from "./theme";
import { RunDialog } from "./thread/RunDialog";
import { CompareView } from "./views/Compare";
import { InboxView, useInbox } from "./views/Inbox";
import { SignIn } from "./views/SignIn";
import { ThreadView } from "./views/Thread";
import { ThreadsView } from "./views/Threads";
import { isChinese, switchLanguage, t } from "./words";

const NodesView = lazy(() => import("./views/Nodes"));

export function App() {
  const about = useAbout();
  const { view, params } = useRoute();
  const isRefused = isStatus(about.error, 401) || (isStatus(about.error, 403) && hasKey());
  return (
    <>
      <header className="bar">
        <a className="brand" href={address("threads")}>
          <img src="icon.svg" alt="" />
          <span>Stepwell</span>
        </a>
        {about.data && <Navigation view={view} />}
        <span className="spacer" />
        {about.data && <Account {...about.data} />}
        <Preferences />
      </header>
      <main>
        {isRefused ? (
          <SignIn error={about.error!} />
        ) : about.error ? (
          <Problem error={about.error} retry={about.refetch} />
        ) : (
          about.data && (
            <Boundary key={`${view} ${params.id}`}>
              <Suspense fallback={<Loading />}>
                <View view={view} id={params.id} />
              </Suspense>
            </Boundary>
          )
        )}
      </main>
    </>
  );
}

function View({ view, id }: { view: string; id?: string }) {
  if (view === "threads") return <ThreadsView />;
  if (view === "inbox") return <InboxView />;
  if (view === "nodes") return <NodesView />;
  if (view === "thread" && id) return <ThreadView id={id} />;
  if (view === "compare" && id) return <CompareView id={id} />;
  return (
    <Empty icon={Compass} title={t("There is no such page")}>
      <a href={address("threads")}>{t("Back to the threads")}</a>
    </Empty>
  );
}

function Navigation({ view }: { view: string }) {
  const { questions, hasNextPage } = useInbox();
  const section = view === "thread" || view === "compare" ? "threads" : view;
  const link = (name: string) => ({
    href: address(name),
    "aria-current": section === name ? ("page" as const) : undefined,
  });
  return (
    <nav>
      <a {...link("threads")}>
        <List /> {t("Threads")}
      </a>
      <a {...link("inbox")}>
        <Inbox /> {t("Inbox")}
        {questions.length > 0 && (
          <span className="count">{`${questions.length}${hasNextPage ? "+" : ""}`}</span>
        )}
      </a>
      <a {...link("nodes")}>
        <ChartBar /> {t("Nodes")}
      </a>
    </nav>
  );
}

function Account({ user, graphs }: { user: string; graphs: string[] | null }) {
  const [isStarting, setStarting] = useState(false);
  return (
    <>
      {graphs ? (
        <button className="primary" onClick={() => setStarting(true)}>
          <Plus /> {t("New run")}
        </button>
      ) : (
        <span className="chip" title={t("To answer, edit or run threads, use stepwell serve.")}>
          <Eye /> {t("Read-only")}
        </span>
      )}
      {user && <span className="user">{user}</span>}
      {hasKey() && (
        <button className="icon" title={t("Sign out")} onClick={() => setKey(null)}>
          <LogOut />
        </button>
      )}
      {isStarting && graphs && <RunDialog graphs={graphs} close={() => setStarting(false)} />}
    </>
  );
}

function Preferences() {
  const isDark = useTheme() === "dark";
  return (
    <>
      <button className="quiet" lang={isChinese ? "en" : "zh-CN"} onClick={switchLanguage}>
        {isChinese ? "English" : "中文"}
      </button>
      <button
        className="icon"
        title={t(isDark ? "Light theme" : "Dark theme")}
        onClick={switchTheme}
      >
        {isDark ? <Sun /> : <Moon />}
      </button>
    </>
  );
}

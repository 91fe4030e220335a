import { KeyRound } from "lucide-react";
import { setKey } from "../api";
import { hasKey, isStatus } from "../http";
import { Alert, Empty } from "../parts/States";
import { useTitle } from "../route";
import { t } from "../words";

export function SignIn({ error }: { error: Error }) {
  useTitle(t("Sign in"));
  const refusal = isStatus(error, 401) ? new Error(t("That key was not accepted.")) : error;
  return (
    <Empty icon={KeyRound} title={t("This server needs a key")}>
      <p>{t("The key stays in this tab, and is forgotten when you close it.")}</p>
      <form className="sign-in" action={(form) => setKey(String(form.get("key")).trim())}>
        <label className="field">
          <span>{t("API key")}</span>
          <input name="key" type="password" pattern="[ -~]+" required autoFocus />
        </label>
        <Alert error={hasKey() ? refusal : null} />
        <button className="primary">{t("Sign in")}</button>
      </form>
    </Empty>
  );
}

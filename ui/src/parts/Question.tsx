import { CircleCheck, Info, TimerOff, UserCheck } from "lucide-react";
import { useState } from "react";
import { LIST_INTERVAL, useAction, useApi } from "../api";
import { isStatus, post } from "../http";
import type { Answered, Outline, Question } from "../types";
import { moment, t } from "../words";
import { Form } from "./Form";
import { ContextField } from "./Json";
import { Deadline } from "./Labels";
import { Alert, Loaded } from "./States";
import { Value } from "./Value";
import { Unserved } from "./Unserved";

const FREE_TEXT = { type: "string", format: "textarea" };

export const answeredBy = ({ actor, at, isLate }: Answered) =>
  isLate
    ? t("The deadline passed with no answer.")
    : actor
      ? t("Answered by {0} on {1}.", actor, moment(at))
      : t("Answered on {0}.", moment(at));

/** It stays in view when someone else answers, to say who did. */
export function QuestionCard({
  thread,
  id,
  done,
}: {
  thread: string;
  id: string;
  done?: () => void;
}) {
  const query = useApi<Question>("question", { thread, id }, { refetchInterval: LIST_INTERVAL });
  const [context, setContext] = useState("");
  const answer = useAction(
    (value: string) => post("answer", { thread, question: id, value, context: context || null }),
    done,
  );

  function outcome({ answered }: Question) {
    const [Icon, tone, text] = answer.isSuccess
      ? [CircleCheck, "good", t("Your answer was sent.")]
      : !answered
        ? [Info, "", t("This question was closed with no answer.")]
        : [answered.isLate ? TimerOff : UserCheck, "warn", answeredBy(answered)];
    return (
      <div className={`notice ${tone}`} role="status">
        <Icon />
        <p>
          {text} {isStatus(answer.error, 409) && t("Your answer was not used.")}
        </p>
      </div>
    );
  }

  return (
    <Loaded query={query}>
      {(question) => (
        <div className="question">
          {question.isOpen && (
            <div className="facts">
              <span className="muted">{t("Asked by {0}", question.node!)}</span>
              <Deadline due={question.due} />
              {question.due && <span className="muted">{moment(question.due)}</span>}
            </div>
          )}
          <Asked value={question.value} />
          {!question.isOpen && !answer.isPending ? (
            outcome(question)
          ) : !question.served ? (
            <Unserved />
          ) : (
            <AnswerForm question={question} answer={answer}>
              <ContextField graph={question.served} text={context} set={setContext} />
              <Alert error={answer.error} />
            </AnswerForm>
          )}
        </div>
      )}
    </Loaded>
  );
}

/** A question with details often has its words under one of these keys. */
const WORDS: unknown[] = ["question", "message", "description"];

function Asked({ value }: { value: Outline }) {
  const words = value.items?.find(([key, item]) => WORDS.includes(key) && item.kind === "text");
  const items = value.items?.filter((item) => item !== words);
  return (
    <div className="asked">
      {words && <Value of={words[1]} />}
      {(!words || items!.length > 0) && (
        <Value of={{ ...value, items, size: items?.length ?? value.size }} open={Infinity} />
      )}
    </div>
  );
}

function AnswerForm(props: {
  question: Question;
  answer: { mutate: (value: string) => void; isPending: boolean };
  children: React.ReactNode;
}) {
  // Kept, so that what was typed survives an answer that the node refuses.
  const [schema] = useState(props.question.schema ?? FREE_TEXT);
  return (
    <Form
      schema={schema}
      label={t("Your answer")}
      action={t("Send answer")}
      isBusy={props.answer.isPending}
      submit={props.answer.mutate}
    >
      {props.children}
    </Form>
  );
}

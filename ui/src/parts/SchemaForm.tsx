import JsonSchemaForm from "@rjsf/core/lib/components/Form.js";
import {
  englishStringTranslator,
  TranslatableString,
  type IconButtonProps,
  type WidgetProps,
} from "@rjsf/utils";
import { Plus, Trash } from "lucide-react";
import { useId, useMemo } from "react";
import { t } from "../words";
import type { FormProps } from "./Form";
import { filledIn, simplified } from "./schemas";
import { validator } from "./validator";

const templates = {
  UnsupportedFieldTemplate: () => <p className="muted">{t("To set this, write JSON.")}</p>,
  ButtonTemplates: {
    AddButton: ({ onClick }: IconButtonProps) => (
      <button type="button" onClick={onClick}>
        <Plus /> {t("Add")}
      </button>
    ),
    RemoveButton: ({ onClick }: IconButtonProps) => (
      <button type="button" className="icon" title={t("Remove")} onClick={onClick}>
        <Trash />
      </button>
    ),
  },
};

function translate(text: TranslatableString, parts: string[] = []) {
  if (text === TranslatableString.KeyLabel) return t("Name");
  if (text === TranslatableString.NewStringDefault) return "";
  return englishStringTranslator(text, parts);
}

export default function SchemaForm({ schema: given, label, secrets, submit, children }: FormProps) {
  const [schema, uiSchema] = useMemo(() => {
    const { $defs, title: _, ...inner } = simplified(given!);
    const value = inner.properties ? inner : { ...inner, title: label };
    const widgets = Object.entries<any>(inner.properties ?? {}).flatMap(([name, one]) => {
      const isSecret = secrets?.includes(name) && one.type === "string";
      return isSecret ? [[name, { "ui:widget": "password" }]] : [];
    });
    return [
      { type: "object" as const, $defs, properties: { value }, required: ["value"] },
      {
        "ui:globalOptions": { orderable: false },
        value: { ...Object.fromEntries(widgets), ...(inner.properties && { "ui:title": "" }) },
      },
    ];
  }, [given, label, secrets]);
  return (
    <JsonSchemaForm
      idPrefix={useId()}
      schema={schema}
      uiSchema={uiSchema}
      validator={validator}
      templates={templates}
      widgets={WIDGETS}
      translateString={translate}
      showErrorList={false}
      noHtml5Validate
      focusOnFirstError
      onError={() => {}}
      experimental_defaultFormStateBehavior={DEFAULTS}
      onSubmit={({ formData }) =>
        submit(JSON.stringify(filledIn(formData.value, given!, given!, null)))
      }
    >
      {children}
    </JsonSchemaForm>
  );
}

// Nothing is chosen for the person who fills the form in.
const DEFAULTS = {
  constAsDefaults: "never",
  requiredBooleanDefault: "skip",
  emptyObjectFields: "skipEmptyDefaults",
} as const;
const WIDGETS = { CheckboxWidget: Choice };

/** Yes and no as two buttons, since an empty box would pass for a no. */
function Choice({ id, label, value, required, onChange }: WidgetProps) {
  return (
    <fieldset className="choice">
      <legend>
        {label}
        {required && <span className="required">*</span>}
      </legend>
      {[true, false].map((option) => (
        <label key={String(option)}>
          <input
            type="radio"
            id={option ? id : undefined}
            name={id}
            checked={value === option}
            onChange={() => onChange(option)}
          />
          {t(option ? "Yes" : "No")}
        </label>
      ))}
    </fieldset>
  );
}

// The form library's usual validator compiles schemas with `eval`, which the page's policy forbids.

import { Validator, type OutputUnit } from "@cfworker/json-schema";
import { toErrorSchema, type RJSFValidationError, type ValidatorType } from "@rjsf/utils";
import type { Schema } from "../types";
import { filledIn } from "./schemas";
import { t } from "../words";

const SUMMARIES = ["properties", "items", "prefixItems", "$ref", "allOf", "additionalProperties"];

function problems(schema: Schema, data: unknown, root = schema): OutputUnit[] {
  const [whole, given] = JSON.parse(JSON.stringify([{ ...schema, $defs: root.$defs }, data]));
  return new Validator(whole, "2020-12", false).validate(given).errors;
}

function told({ instanceLocation, keyword, error }: OutputUnit): RJSFValidationError {
  const missing = keyword === "required" && /"(.*)"/.exec(error)?.[1];
  const path = [...decodeURI(instanceLocation).split("/").slice(1), ...(missing ? [missing] : [])];
  const limit = /(-?[\d.]+)\)?\.$/.exec(error)?.[1] ?? "";
  const messages: Record<string, string> = {
    required: t("This is required."),
    minimum: t("It must be at least {0}.", limit),
    maximum: t("It must be at most {0}.", limit),
    exclusiveMinimum: t("It must be over {0}.", limit),
    exclusiveMaximum: t("It must be under {0}.", limit),
    type: t("This is not a valid value."),
    pattern: t("This is not a valid value."),
    anyOf: t("This is not a valid value."),
  };
  const message = messages[keyword] ?? error;
  return {
    name: keyword,
    property: path.map((key) => `.${key}`).join(""),
    message,
    stack: message,
  };
}

export const validator: ValidatorType = {
  isValid: (schema, data, root) => !problems(schema, data, root).length,
  rawValidation: (schema, data) => ({ errors: problems(schema, data) as any[] }),
  validateFormData(data, schema) {
    const errors = problems(schema, filledIn(data, schema, schema))
      .filter((one) => !SUMMARIES.includes(one.keyword))
      .filter((one) => !/\/(anyOf|oneOf)\/\d/.test(one.keywordLocation))
      .map(told);
    return { errors, errorSchema: toErrorSchema(errors) };
  },
};

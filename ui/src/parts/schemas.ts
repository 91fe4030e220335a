// Python's types as JSON Schema are exact but make clumsy forms. These make them plain.

import type { Schema } from "../types";
import { t } from "../words";

const isChat = (schema: Schema) =>
  schema.type === "array" &&
  /\$defs\/(Human|Base)Message"/.test(JSON.stringify(schema.items ?? ""));

const mapValues = (of: Schema, change: (value: Schema) => Schema) =>
  Object.fromEntries(Object.entries(of).map(([name, value]) => [name, change(value)]));

const named = (option: Schema) =>
  simplified({ title: option.$ref?.split("/").at(-1) ?? option.type, ...option });

export function simplified(given: Schema): Schema {
  if (typeof given !== "object") return given;
  let schema = { ...given };
  if (schema.default === null) delete schema.default;
  // A class's name says less than that of the field which holds it.
  if (schema.$defs)
    schema.$defs = mapValues(schema.$defs, ({ title: _, ...rest }) => simplified(rest));
  if (schema.anyOf) {
    // Optional values are left empty, and a decimal is typed as text so as to stay exact.
    let options: Schema[] = schema.anyOf.filter((one: Schema) => one.type !== "null");
    if (options.map((one) => one.type).join() === "number,string") options = [options[1]];
    const { anyOf: _, ...rest } = schema;
    schema =
      options.length === 1 ? { ...options[0], ...rest } : { ...rest, anyOf: options.map(named) };
  }
  if (schema.properties) {
    const optional = (name: string) =>
      schema.properties[name]?.anyOf?.some((one: Schema) => one.type === "null");
    schema.required = schema.required?.filter((name: string) => !optional(name)) ?? [];
    schema.properties = mapValues(schema.properties, simplified);
  }
  // A browser would round a larger one.
  if (schema.type === "integer")
    schema = { minimum: Number.MIN_SAFE_INTEGER, maximum: Number.MAX_SAFE_INTEGER, ...schema };
  if (schema.items) schema.items = simplified(schema.items);
  if (schema.prefixItems) schema.items = schema.prefixItems.map(simplified);
  if (schema.type === "array") schema.items ??= simplified({});
  if (schema.oneOf) schema.oneOf = schema.oneOf.map(named);
  if (schema.additionalProperties)
    schema.additionalProperties = simplified({ ...schema.additionalProperties });
  if ("const" in schema) {
    const { const: only, ...rest } = schema;
    schema = { ...rest, enum: [only] };
  }
  const kinds = ["type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const", "properties"];
  return kinds.some((kind) => kind in schema) ? schema : { ...schema, type: "string" };
}

const isBlank = (data: unknown): boolean =>
  data == null || (typeof data === "object" && Object.values(data).every(isBlank));

/** A form's data without the optional parts that were left blank. `missing` stands for the others. */
export function filledIn(data: any, given: Schema, root: Schema, missing?: null): any {
  const options: Schema[] = given.anyOf?.filter((one: Schema) => one.type !== "null") ?? [given];
  const real = options.length === 1 ? options[0] : {};
  const schema = real.$ref ? (root.$defs?.[real.$ref.split("/").at(-1)] ?? {}) : real;
  if (!given.anyOf) data ??= schema.type === "array" ? [] : schema.type === "object" ? {} : data;
  if (data === null || typeof data !== "object") return data ?? missing;
  if (Array.isArray(data))
    return data.map((item) => filledIn(item, schema.items ?? {}, root, missing));
  const filled = Object.keys(data).filter((name) => !isBlank(data[name]));
  const names = new Set<string>([...filled, ...(schema.required ?? [])]);
  return Object.fromEntries(
    [...names].map((name) => [
      name,
      filledIn(data[name], schema.properties?.[name] ?? {}, root, missing),
    ]),
  );
}

/** The graph fills in defaults itself. Sent with new input, they would replace a thread's values. */
function withoutDefaults({ default: value, ...schema }: Schema): Schema {
  if (value != null && !["{}", "[]"].includes(JSON.stringify(value))) {
    const hint = t("By default {0}", JSON.stringify(value));
    schema.description = [schema.description, hint].filter(Boolean).join(" · ");
  }
  for (const part of ["properties", "$defs"])
    if (schema[part]) schema[part] = mapValues(schema[part], withoutDefaults);
  return schema;
}

/** An input needs none of its fields, and a field of messages takes one from the user. */
export function forInput(schema: Schema) {
  if (!schema.properties) return { chats: [], schema };
  const chats = Object.keys(schema.properties).filter((name) => isChat(schema.properties[name]));
  const message = { type: "string", format: "textarea", title: t("Message") };
  const properties = mapValues(schema.properties, (one) => (isChat(one) ? message : one));
  return { chats, schema: withoutDefaults({ ...schema, properties, required: [] }) };
}

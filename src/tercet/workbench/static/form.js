// A form made from a JSON Schema. It sends what was typed: judging it is the server's job.
//
// Each control is { element, read }, and `read` gives undefined for a value that is left out.

import { fill, h, isObject, list, object, parse, text } from "./dom.js";

const MAX_DEPTH = 4;
const MAX_FIELDS = 400;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const LONG_TEXT = /(^|_)(body|content|message|code|sql|prompt)$/;

let ids = 0;

/** `complete(name)` fetches suggestions. With `isStrict`, the browser enforces what it can. */
export function form(schema, values, { complete, isStrict } = {}) {
  const context = { root: schema, fields: 0, complete, isStrict };
  const whole = record(resolved(schema, schema), values, { required: true, depth: 0, context });
  whole.element.oninput = ({ target }) => context.onEdit?.(target);
  return whole;
}

function pointerSteps(reference) {
  try {
    const steps = decodeURIComponent(reference).split("/").slice(1);
    return steps.map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  } catch {
    return []; // a stray % leaves the field to be typed as JSON
  }
}

function resolved(given, root) {
  let schema = object(given);
  for (let hops = 0; hops < MAX_DEPTH; hops++) {
    const { $ref, anyOf, oneOf, allOf, ...rest } = schema;
    const options = list(anyOf ?? oneOf ?? allOf).filter((option) => option?.type !== "null");
    const steps = pointerSteps(text($ref));
    if (steps.length)
      schema = { ...steps.reduce((node, step) => object(node[step]), root), ...rest };
    else if (options.length === 1) schema = { ...object(options[0]), ...rest };
    else break;
  }
  const types = [schema.type].flat().filter((type) => type !== "null");
  return { ...schema, type: types.length === 1 ? types[0] : undefined };
}

const alternatives = (schema, root) =>
  list(schema.anyOf ?? schema.oneOf).map((option) => resolved(option, root));

function typeName(given, schema, root) {
  const written = [given, ...list(given?.anyOf ?? given?.oneOf)].flatMap((each) => each?.type);
  const others = alternatives(schema, root).map((each) => each.type);
  const rest = [...others, ...written].filter((name) => name !== schema.type);
  const names = [schema.format ?? schema.type, ...rest].map(text).filter(Boolean);
  return [...new Set(names)].join(" or ");
}

function choices(schema) {
  const titled = list(schema.oneOf ?? schema.anyOf);
  if (titled.length && titled.every((option) => option?.const !== undefined)) {
    return titled.map((option) => [option.const, text(option.title ?? option.const)]);
  }
  const constant = "const" in schema ? [schema.const] : null;
  const values = schema.enum ?? constant ?? (schema.type === "boolean" ? [true, false] : []);
  return list(values).map((value, at) => [
    value,
    text(list(schema.enumNames)[at] ?? value ?? "null"),
  ]);
}

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

/** The path of the first value in `given` that `kept` lacks, or holds in another way. */
export function firstLost(given, kept, path = []) {
  const isContainer = isObject(given) || Array.isArray(given);
  if (!isContainer || kept === undefined) return same(given, kept) ? undefined : path;
  const within = (key) => (Object.hasOwn(kept, key) ? kept[key] : undefined);
  return Object.keys(given)
    .map((key) => firstLost(given[key], within(key), [...path, key]))
    .find(Boolean);
}

// A value that its own kind of control could not hold is edited as JSON, so nothing is lost.
function control(schema, value, place) {
  const fits = (test) => value === undefined || test;
  const options = choices(schema);
  const isNumber = typeof value === "number" || JSON.isRawJSON?.(value);
  const hasRoom = place.depth < MAX_DEPTH && place.context.fields++ < MAX_FIELDS;
  let make = anything;
  if (options.length) make = fits(options.some(([each]) => same(each, value))) ? select : anything;
  else if (schema.type === "string" && fits(typeof value === "string")) make = string;
  else if (["integer", "number"].includes(schema.type) && fits(isNumber)) make = numeric;
  else if (schema.type === "array" && hasRoom && fits(Array.isArray(value))) make = array;
  else if (isObject(schema.properties) && hasRoom && fits(isObject(value))) make = record;
  else if (hasRoom && variants(schema, place).some((each) => fits(isVariant(each, value))))
    make = union;
  return make(schema, value, place);
}

function record(schema, values, { required, depth, context }) {
  const needed = list(schema.required);
  const fields = Object.entries(object(schema.properties)).map(([name, property]) => {
    const value = Object.hasOwn(values ?? {}, name) ? values[name] : undefined;
    return field(property, value, {
      name,
      required: needed.includes(name),
      depth: depth + 1,
      context,
    });
  });
  return {
    element: h(
      depth ? "div.fields.nested" : "div.fields",
      fields.map((each) => each.element),
    ),
    read() {
      const given = fields
        .map((each) => [each.name, each.read()])
        .filter(([, value]) => value !== undefined);
      const isFilled = given.some(([, value]) => !["", [], {}].some((blank) => same(blank, value)));
      return required || isFilled ? Object.fromEntries(given) : undefined;
    },
  };
}

/** The records of a union that holds nothing else, each with the fields that mark it out. */
function variants(schema, { context }) {
  const all = alternatives(schema, context.root);
  if (!all.every((each) => isObject(each.properties))) return [];
  return all.map((each) => {
    const fixed = Object.entries(each.properties).filter(([, its]) => its?.const !== undefined);
    return { schema: each, marks: fixed.map(([name, its]) => [name, its.const]) };
  });
}

const isVariant = ({ schema, marks }, value) =>
  isObject(value) &&
  marks.every(([name, mark]) => same(value[name], mark)) &&
  Object.keys(value).every((name) => Object.hasOwn(schema.properties, name));

function union(schema, value, place) {
  const all = variants(schema, place);
  const label = ({ schema, marks }) =>
    text(schema.title ?? marks[0]?.[1]) || Object.keys(schema.properties).join(", ");
  const input = h(
    "select",
    h("option", { value: "" }, place.required ? "Choose…" : "Not set"),
    all.map((each) => h("option", label(each))),
  );
  const fields = h("div.variant");
  let chosen;
  const draw = (values) => {
    const variant = all[input.selectedIndex - 1];
    values ??= Object.fromEntries(variant?.marks ?? []);
    chosen = variant && record(variant.schema, values, { ...place, required: true });
    fill(fields, chosen?.element);
  };
  input.selectedIndex = all.findIndex((each) => isVariant(each, value)) + 1;
  input.oninput = () => draw();
  draw(value);
  return { input, element: h("div", input, fields), read: () => chosen?.read() };
}

function field(given, value, place) {
  const { name, required, context } = place;
  const schema = resolved(given, context.root);
  const id = `field-${++ids}`;
  if (context.isStrict) value ??= schema.default ?? undefined;
  const { element, read, input = element } = control(schema, value, place);
  Object.assign(input, { id, required: Boolean(context.isStrict && required) });
  input.setAttribute("aria-describedby", `${id}-help`);
  if (input.matches("div")) Object.assign(input, { role: "group", ariaLabel: name });
  const label = h("label", { for: id }, (context.isStrict && text(schema.title)) || name);
  const type = typeName(given, schema, context.root);
  const facts = h("span.aside", type, required && h("i", "required"));
  const help = h("p.help", { id: `${id}-help` }, text(schema.description));
  return { name, read, element: h("div.field", h("div.caption", label, facts), help, element) };
}

function textBox(tag, schema, value) {
  const placeholder = schema.default != null && text(schema.default);
  const input = h(tag, { placeholder, autocomplete: "off", spellcheck: "false" });
  input.value = value;
  return input;
}

function string(schema, value, { name, required, context }) {
  const isLong = schema.maxLength > 255 || LONG_TEXT.test(name) || value?.includes("\n");
  const input = textBox(isLong ? "textarea" : "input", schema, value ?? "");
  const read = () => (input.value || required ? input.value : undefined);
  if (name === "idempotency_key") return { input, read, element: keyed(input, context) };
  return {
    input,
    read,
    element: context.complete ? suggesting(input, () => context.complete(name)) : input,
  };
}

function numeric(schema, value, { context }) {
  const input = textBox("input", schema, text(value));
  if (context.isStrict) {
    const step = schema.type === "integer" ? 1 : "any";
    Object.assign(input, {
      type: "number",
      step,
      min: text(schema.minimum),
      max: text(schema.maximum),
    });
  }
  const read = () => {
    let typed = input.value.trim();
    // A box for numbers also takes "007" and ".5", which JSON does not.
    if (context.isStrict) typed = typed.replace(/^(-?)0*(?=\d)/, "$1").replace(/(?<!\d)\./, "0.");
    return NUMBER.test(typed) || typed === "null" ? parse(typed) : typed || undefined;
  };
  return { element: input, read };
}

function select(schema, value, { required }) {
  const options = choices(schema);
  const usual = schema.default == null ? "Not set" : `Default: ${text(schema.default)}`;
  const blank = h("option", { value: "" }, required ? "Choose…" : usual);
  const element = h(
    "select",
    blank,
    options.map(([, label]) => h("option", label)),
  );
  element.selectedIndex = options.findIndex(([each]) => same(each, value)) + 1;
  return { element, read: () => options[element.selectedIndex - 1]?.[0] };
}

function anything(schema, value, { name }) {
  const element = textBox(
    "textarea.code",
    schema,
    value === undefined ? "" : JSON.stringify(value),
  );
  element.placeholder ||= "JSON";
  const read = () => {
    try {
      return element.value.trim() ? parse(element.value) : undefined;
    } catch (error) {
      if (!isObject(schema.properties) && !["object", "array"].includes(schema.type))
        return element.value;
      throw new Error(`${name} is not JSON: ${error.message}`);
    }
  };
  return { element, read };
}

function array(schema, values, place) {
  const itemSchema = resolved(schema.items, place.context.root);
  const entries = new Set();
  const add = (value) => {
    const entry = control(itemSchema, value, { ...place, required: true, depth: place.depth + 1 });
    (entry.input ?? entry.element).ariaLabel = `${place.name} item`;
    const onclick = () => {
      entries.delete(entry);
      row.remove();
      more.focus();
      changed(more);
    };
    const row = h(
      "div.entry",
      entry.element,
      h("button.quiet", { onclick, "aria-label": "Remove" }, "×"),
    );
    entries.add(entry);
    more.before(row);
    return row;
  };
  const onclick = () => {
    add().querySelector("input, textarea, select")?.focus();
    changed(more);
  };
  const more = h("button.small", { onclick }, "Add item");
  const element = h("div.entries", more);
  values?.forEach(add);
  const read = () => {
    const given = [...entries].map((entry) => entry.read()).filter((value) => value !== undefined);
    return given.length || place.required ? given : undefined;
  };
  return { element, read };
}

// Other arguments are another operation, and get another key unless the user wrote this one.
function keyed(input, context) {
  const receipt = () => `made:${input.value}`;
  const fresh = () => {
    sessionStorage.removeItem(receipt());
    input.value = crypto.randomUUID();
    sessionStorage.setItem(receipt(), "here");
  };
  context.onEdit = (edited) => edited !== input && sessionStorage.getItem(receipt()) && fresh();
  const onclick = () => {
    fresh();
    changed(input);
  };
  if (!input.value) fresh();
  const title = "The same key repeats the first result. A new key acts again.";
  return h("div.entry", input, h("button", { onclick, title }, "New key"));
}

/** Suggestions sit under the box, and the arrow keys step through them. */
function suggesting(input, fetchValues) {
  const shelf = h("div.suggestions", { role: "group", "aria-label": "Suggestions" });
  let values = [];
  let latest = 0;
  const take = (value) => {
    input.value = value;
    changed(shelf);
  };
  const refresh = async () => {
    const turn = ++latest;
    const found = await fetchValues().catch(() => []);
    if (turn !== latest) return;
    values = found;
    fill(
      shelf,
      values.map((value) => h("button.small", { tabindex: -1, onclick: () => take(value) }, value)),
    );
  };
  input.onfocus = input.oninput = refresh;
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !values.length) return;
    event.preventDefault();
    take(values[Math.min(Math.max(values.indexOf(input.value) + step, 0), values.length - 1)]);
  };
  return h("div", input, shelf);
}

const changed = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

// Holds HTTP exchanges to GitHub's published OpenAPI schema.
//
//   node check.mjs TOOLS            reads one exchange per line, and answers each with a line that lists its faults
//   node check.mjs TOOLS NAME...    prints the required fields of those schemas, for fixtures/github-required.json
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

const [tools, ...names] = process.argv.slice(2);
const require = createRequire(resolve(tools, "index.js"));
const text = require("node:fs").readFileSync(resolve(tools, "node_modules/@octokit/openapi/generated/api.github.com.json"));
// OpenAPI's `nullable` holds beside an enum or a oneOf too. JSON Schema has to be told.
const api = JSON.parse(text, (_, value) => {
  if (value?.nullable !== true) return value;
  const { nullable, ...rest } = value;
  return { anyOf: [{ type: "null" }, rest] };
});
const follow = (node) => (node.$ref ? node.$ref.split("/").slice(1).reduce((at, key) => at[key], api) : node);

function required(node) {
  const schema = follow(node);
  const choices = schema.anyOf ?? schema.oneOf;
  if (choices) return required(choices[0]);
  if (schema.enum) return schema.enum[0];
  const formats = { "date-time": "2027-01-01T00:00:00Z", uri: "https://example.com/", email: "a@example.com" };
  const plain = { null: null, string: formats[schema.format] ?? "", integer: 0, number: 0, boolean: false, array: [] };
  if (schema.type in plain) return plain[schema.type];
  return Object.fromEntries((schema.required ?? []).map((key) => [key, required(schema.properties[key])]));
}

const ajv = new (require("ajv"))({ strict: false, allErrors: true, logger: false, validateSchema: false, inlineRefs: false });
require("ajv-formats")(ajv);
const validators = new Map();

function faultsOf(what, schema, value) {
  if (!validators.has(schema)) {
    validators.set(schema, ajv.compile(JSON.parse(JSON.stringify(schema).replaceAll('"#/components', '"api#/components'))));
  }
  const validate = validators.get(schema);
  return validate(value) ? [] : validate.errors.slice(0, 5).map((error) => `${what}${error.instancePath} ${error.message}`);
}

function faults({ method, path, query, request, status, reply }) {
  const fits = (template) => new RegExp(`^${template.replace(/\{[^}]+\}/g, "[^/]+")}$`).test(path);
  const holes = (template) => template.split("{").length;
  const templates = Object.keys(api.paths).filter((template) => fits(template) && api.paths[template][method]);
  const operation = api.paths[templates.sort((a, b) => holes(a) - holes(b))[0]]?.[method];
  if (!operation) return ["no such operation"];

  const found = [];
  for (const [name, value] of new URLSearchParams(query)) {
    const parameter = (operation.parameters ?? []).map(follow).find((each) => each.name === name && each.in === "query");
    if (!parameter) found.push(`no such parameter: ${name}`);
    else found.push(...faultsOf(name, parameter.schema, parameter.schema.type === "integer" ? Number(value) : value));
  }
  const body = operation.requestBody?.content["application/json"].schema;
  if (request === null && operation.requestBody?.required) found.push("the request needs a body");
  if (request !== null && !body) found.push("the request takes no body");
  if (request !== null && body) {
    found.push(...faultsOf("request", body, request));
    found.push(...Object.keys(request).filter((key) => !(key in body.properties)).map((key) => `no such field: ${key}`));
  }
  // The schema leaves out the failures that any call can meet.
  const response = operation.responses[status] ?? (status >= 400 && api.components.responses.forbidden);
  if (!response) return [...found, `no such status: ${status}`];
  return [...found, ...faultsOf("reply", follow(response).content["application/json"].schema, reply)];
}

if (names.length > 0) {
  const lines = names.map((name) => `"${name}": ${JSON.stringify(required(api.components.schemas[name]))}`);
  console.log(`{\n${lines.join(",\n")}\n}`);
} else {
  ajv.addSchema({ components: { schemas: api.components.schemas } }, "api");
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(JSON.stringify(faults(JSON.parse(line))));
  }
}

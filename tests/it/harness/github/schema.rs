//! GitHub's published OpenAPI schema: the fields that it requires, and a check of whole exchanges against it.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use serde_json::Value;

static REQUIRED: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../../fixtures/github-required.json")).unwrap());

/// One for all tests: it takes seconds to load the schema. It ends when its input does.
static CHECKER: LazyLock<Option<Mutex<Child>>> = LazyLock::new(|| {
    let tools =
        crate::harness::forge_tool("openapi", "no exchange with the fake GitHub is checked against the schema")?;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/openapi/check.mjs");
    let mut node = Command::new("node");
    Some(Mutex::new(node.arg(script).arg(tools).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()))
});

/// `fields`, and a placeholder for every other field that the schema of this name requires.
pub fn shaped(name: &str, fields: Value) -> Value {
    fn merge(into: &mut Value, fields: Value) {
        match fields {
            Value::Object(fields) if into.is_object() => {
                fields.into_iter().for_each(|(key, value)| merge(&mut into[key], value));
            }
            value => *into = value,
        }
    }
    let mut whole = REQUIRED.get(name).unwrap().clone();
    merge(&mut whole, fields);
    whole
}

/// `None` if the schema is not installed.
pub fn faults(exchange: &Value) -> Option<Vec<String>> {
    let mut node = super::lock(CHECKER.as_ref()?);
    node.stdin.as_mut().unwrap().write_all(format!("{exchange}\n").as_bytes()).unwrap();
    let output = BufReader::new(node.stdout.as_mut().unwrap());
    let faults: Vec<String> = serde_json::from_str(&output.lines().next().unwrap().unwrap()).unwrap();
    Some(faults.iter().map(|fault| format!("{} {}: {fault}", exchange["method"], exchange["path"])).collect())
}

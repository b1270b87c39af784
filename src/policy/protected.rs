//! The refs that a policy protects, which is all that a push to any other needs to know of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DRILL_REF, Pattern, Rule};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Protected(Vec<Pattern>);

impl Protected {
    pub(super) fn by(rules: &[Rule]) -> Self {
        let distinct: BTreeMap<&str, &Pattern> =
            rules.iter().flat_map(|rule| &rule.refs).map(|pattern| (pattern.as_str(), pattern)).collect();
        Self(distinct.into_values().cloned().collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        name == DRILL_REF || self.0.iter().any(|pattern| pattern.matches(name))
    }
}

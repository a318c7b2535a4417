//! `feature_list.json`. Whatever else a user keeps in it is written back as it was.

use super::FEATURE_LIST;
use super::proof::Check;
use anyhow::{anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(expecting = "a feature such as {\"category\": …, \"description\": …, \"steps\": […], \"passes\": false}")]
pub struct Feature {
    #[serde(default)]
    pub category: String,
    pub description: String,
    #[serde(default)]
    pub steps: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<usize>,
    #[serde(default)]
    pub passes: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
}

/// What the harness saw when it accepted a check.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// The commit on which the gate replayed it.
    pub commit: String,
    /// A file in the state folder's `evidence`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screenshot: Option<String>,
    /// Whether it failed before the work of the session that offered it.
    pub failed_before: bool,
    pub reviewed: bool,
    /// How many earlier checks it replaces. They are in the list's git history.
    pub replaces: u32,
}

impl Feature {
    /// A pass with no check is only somebody's word.
    pub fn is_proven(&self) -> bool {
        self.passes && self.check.is_some()
    }

    /// Names it however the list is reordered.
    pub fn key(&self) -> String {
        sandbox::state::digest([self.description.clone(), self.steps.join("\n")].join("\n").as_bytes())
    }

    pub fn title(&self) -> String {
        crate::text::line(&self.description, 100)
    }

    pub fn brief(&self, id: usize) -> String {
        let steps: String = self.steps.iter().zip(1..).map(|(step, number)| format!("\n{number}. {step}")).collect();
        format!("Feature {id} ({}): {}{steps}", self.category, self.description)
    }
}

#[derive(Clone, Debug, Default)]
pub struct FeatureList {
    features: Vec<Feature>,
    written: Vec<Map<String, Value>>,
}

impl FeatureList {
    pub const MAX_BYTES: usize = 32 << 20;

    pub fn parse(bytes: &[u8]) -> anyhow::Result<FeatureList> {
        let text = crate::text::decode(bytes).map_err(|why| anyhow!("{FEATURE_LIST}: {why}"))?;
        let text = if text.trim().is_empty() { "[]" } else { &text };
        let broken = |error: serde_json::Error| {
            let message = sandbox::policy::in_plain_words(&error.to_string());
            let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
            anyhow!(
                "{FEATURE_LIST}: line {}, column {}: {message}; correct it, and run again",
                error.line(),
                error.column()
            )
        };
        let list = FeatureList {
            features: serde_json::from_str(text).map_err(broken)?,
            written: serde_json::from_str(text).map_err(broken)?,
        };
        check_dependencies(&list.features).map_err(|why| anyhow!("{FEATURE_LIST}: {why}"))?;
        Ok(list)
    }

    pub fn of(features: &[Feature]) -> anyhow::Result<FeatureList> {
        FeatureList::parse(&serde_json::to_vec(features)?)
    }

    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        Ok((serde_json::to_string_pretty(&self.written)? + "\n").into_bytes())
    }

    /// Each feature with its id.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Feature)> {
        (1..).zip(&self.features)
    }

    pub fn get(&self, id: usize) -> Option<&Feature> {
        self.features.get(id.checked_sub(1)?)
    }

    /// Where the feature that had this id and key is now.
    pub fn find(&self, id: usize, key: &str) -> Option<usize> {
        self.get(id)
            .map(|feature| (id, feature))
            .into_iter()
            .chain(self.iter())
            .find(|(_, feature)| feature.key() == key)
            .map(|(id, _)| id)
    }

    pub fn len(&self) -> usize {
        self.features.len()
    }

    pub fn is_empty(&self) -> bool {
        self.features.is_empty()
    }

    pub fn proven(&self) -> usize {
        self.features.iter().filter(|feature| feature.is_proven()).count()
    }

    /// The checks of the features that pass.
    pub fn checks(&self) -> Vec<(usize, Check)> {
        self.iter()
            .filter(|(_, feature)| feature.passes)
            .filter_map(|(id, feature)| Some((id, feature.check.clone()?)))
            .collect()
    }

    pub fn pass(&mut self, id: usize, check: Check, evidence: Evidence) {
        self.set(id, "passes", true.into());
        self.set(id, "check", check.as_json().clone());
        self.set(id, "evidence", serde_json::to_value(&evidence).unwrap_or_default());
        if let Some(feature) = self.features.get_mut(id - 1) {
            (feature.passes, feature.check, feature.evidence) = (true, Some(check), Some(evidence));
        }
    }

    pub fn fail(&mut self, id: usize) {
        self.set(id, "passes", false.into());
        self.features.get_mut(id - 1).into_iter().for_each(|feature| feature.passes = false);
    }

    fn set(&mut self, id: usize, key: &str, value: Value) {
        self.written.get_mut(id - 1).map(|entry| entry.insert(key.into(), value));
    }
}

pub fn check_dependencies(features: &[Feature]) -> anyhow::Result<()> {
    let (mut unmet, mut dependents) = (Vec::new(), vec![Vec::new(); features.len()]);
    for (index, feature) in features.iter().enumerate() {
        for needed in &feature.depends_on {
            let Some(list) = needed.checked_sub(1).and_then(|needed| dependents.get_mut(needed)) else {
                bail!("feature {} depends on {needed}, and the ids go from 1 to {}", index + 1, features.len());
            };
            list.push(index);
        }
        unmet.push(feature.depends_on.len());
    }
    let mut ready: Vec<usize> = (0..features.len()).filter(|index| unmet[*index] == 0).collect();
    while let Some(index) = ready.pop() {
        for &dependent in &dependents[index] {
            unmet[dependent] -= 1;
            ready.extend((unmet[dependent] == 0).then_some(dependent));
        }
    }
    let stuck: Vec<String> =
        (1..).zip(unmet).filter(|(_, unmet)| *unmet > 0).take(10).map(|(id, _): (usize, _)| id.to_string()).collect();
    if !stuck.is_empty() {
        bail!("`depends_on` has a cycle among features {}", stuck.join(", "));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_people_edit_it_loads_whole_and_keeps_their_fields() {
        let text =
            "\u{feff}[\r\n{\"owner\": \"qa\", \"description\": \"a\", \"passes\": true},\r\n{\"description\": \"b\"}]";
        let mut list = FeatureList::parse(text.as_bytes()).unwrap();
        assert_eq!((list.len(), list.proven()), (2, 0));
        list.pass(1, serde_json::from_str(r#"{"command": "npm"}"#).unwrap(), Evidence::default());
        let written = String::from_utf8(list.to_bytes().unwrap()).unwrap();
        assert!(written.starts_with("[\n  {\n    \"owner\": \"qa\","), "{written}");
        assert_eq!(FeatureList::parse(written.as_bytes()).unwrap().proven(), 1);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_damaged_list_is_refused_or_survives_a_save(at in 0..100usize, noise in r#"[\[\]{}",:0-9\\é\n-]{1,3}"#) {
            let mut text = r#"[{"description": "a", "steps": ["x"], "depends_on": [2], "passes": false}, {"description": "b", "n": 1}]"#.to_owned();
            text.insert_str(at, &noise);
            if let Ok(list) = FeatureList::parse(text.as_bytes()) {
                let keys = |list: &FeatureList| Vec::from_iter(list.iter().map(|(_, feature)| feature.key()));
                proptest::prop_assert_eq!(keys(&FeatureList::parse(&list.to_bytes().unwrap()).unwrap()), keys(&list));
            }
        }
    }

    #[test]
    fn a_broken_list_is_named_by_its_line() {
        for (text, problem) in [
            ("[\n{\"description\": \"a\"}\n{}]", "line 3"),
            ("[\n{\"description\": \"a\", \"passes\": \"yes\"}]", "line 2"),
            (r#"[{"description": "a", "depends_on": [2]}]"#, "depends on 2"),
            (r#"[{"description": "a", "depends_on": ["1"]}]"#, "expected a whole number"),
            (
                r#"[{"description": "a", "depends_on": [2]}, {"description": "b", "depends_on": [1]}]"#,
                "cycle among features 1, 2",
            ),
        ] {
            let error = FeatureList::parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}

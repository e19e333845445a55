//! Label selectors as kubectl takes them. kube has the type but no parser for the text.

use std::{cmp::Ordering, collections::BTreeSet};

use serde::Deserialize;

use super::labels::{self, Labels};
use super::text::quoted;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct LabelSelector(Vec<(String, Operator)>);

#[derive(Clone, Debug, PartialEq)]
enum Operator {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Compare(Ordering, i64),
}

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let between_requirements = |c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        let requirements: Result<_, _> = text
            .split(between_requirements)
            .map(|part| requirement(part.trim()))
            .collect();
        requirements
            .map(Self)
            .map_err(|why| format!("{} is not a label selector: {why}", quoted(text)))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0
            .iter()
            .all(|(key, operator)| operator.allows(labels.get(key)))
    }

    /// `None` is a pod without the label.
    pub fn allows(&self, key: &str, value: Option<&str>) -> bool {
        self.operators(key).all(|operator| operator.allows(value))
    }

    fn operators(&self, key: &str) -> impl Iterator<Item = &Operator> {
        self.0
            .iter()
            .filter(move |(own, _)| own == key)
            .map(|(_, operator)| operator)
    }

    /// Returns values that this selector allows for `key`: one of each sort that it or the `others` can tell apart.
    pub fn sample_values(&self, key: &str, others: &[&Self]) -> Vec<Option<String>> {
        let operators = self
            .operators(key)
            .chain(others.iter().flat_map(|other| other.operators(key)));
        let named = operators.flat_map(|operator| match operator {
            Operator::Exists | Operator::Absent => vec![],
            Operator::In(values) | Operator::NotIn(values) => values.clone(),
            // With a plus, a number equals no value that a selector names.
            Operator::Compare(_, bound) => [-1, 0, 1]
                .map(|step| format!("{:+}", bound.saturating_add(step)))
                .into(),
        });
        let samples: BTreeSet<_> = named.chain(["?".into()]).map(Some).chain([None]).collect();
        samples
            .into_iter()
            .filter(|value| self.allows(key, value.as_deref()))
            .collect()
    }
}

impl TryFrom<String> for LabelSelector {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
    }
}

impl Operator {
    fn allows(&self, value: Option<&str>) -> bool {
        let is_among = |values: &[String]| values.iter().any(|v| Some(v.as_str()) == value);
        match self {
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::Compare(order, bound) => value
                .and_then(|v| v.parse::<i64>().ok())
                .is_some_and(|number| number.cmp(bound) == *order),
        }
    }
}

fn requirement(text: &str) -> Result<(String, Operator), String> {
    if let Some(key) = text.strip_prefix('!') {
        return Ok((labels::key(key.trim())?, Operator::Absent));
    }
    let key_end = text
        .find(|c: char| c.is_whitespace() || "=!<>(".contains(c))
        .unwrap_or(text.len());
    let key = labels::key(&text[..key_end])?;
    let rest = text[key_end..].trim();
    let operator = ["==", "!=", "=", "<", ">", "notin", "in"]
        .into_iter()
        .find(|operator| rest.starts_with(operator));
    let operand = rest[operator.map_or(0, str::len)..].trim();
    let number = || {
        operand
            .parse()
            .map_err(|_| format!("{} is not a whole number", quoted(operand)))
    };
    let operator = match operator {
        None if rest.is_empty() => Operator::Exists,
        None => {
            return Err(format!(
                "expected =, !=, in or notin after {}",
                quoted(&key)
            ));
        }
        Some("==" | "=") => Operator::In(vec![labels::value(operand)?]),
        Some("!=") => Operator::NotIn(vec![labels::value(operand)?]),
        Some("<") => Operator::Compare(Ordering::Less, number()?),
        Some(">") => Operator::Compare(Ordering::Greater, number()?),
        Some("in") => Operator::In(set(operand)?),
        Some(_) => Operator::NotIn(set(operand)?),
    };
    Ok((key, operator))
}

fn set(text: &str) -> Result<Vec<String>, String> {
    let inner = text
        .strip_prefix('(')
        .and_then(|text| text.strip_suffix(')'));
    inner
        .ok_or("a set is written (a, b)")?
        .split(',')
        .map(|value| labels::value(value.trim()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_as_kubectl_does() {
        let labels: Labels = [("app", "etl"), ("x.io/try", "3"), ("empty", "")]
            .into_iter()
            .collect();
        let matching = [
            "",
            "app",
            "app=etl",
            "app == etl",
            "tier!=web",
            "!tier",
            "empty=",
            "app in (a, etl),x.io/try>2",
            "z notin (a)",
        ];
        let other = [
            "tier",
            "app=",
            "app!=etl",
            "!empty",
            "app notin (etl)",
            "x.io/try<3",
            "app>0",
            "app=etl,tier",
        ];
        for (selectors, expected) in [(&matching[..], true), (&other[..], false)] {
            for text in selectors {
                assert_eq!(
                    LabelSelector::parse(text).unwrap().matches(&labels),
                    expected,
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn refuses_what_kubectl_refuses() {
        for text in [
            "app: etl",
            "app=etl,",
            "=x",
            "app in a",
            "app in (a",
            "a b",
            "a=b=c",
            "a>x",
            "!a=b",
            "A_/b",
        ] {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
        }
    }
}

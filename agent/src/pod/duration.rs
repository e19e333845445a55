//! Durations as Go writes them, with days, or as a bare number of seconds.
//!
//! Written here because kube's parser reads "" as zero and drops a minus sign, and jiff's takes "5s ago".

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer};

use super::text::quoted;

const SECOND: u128 = 1_000_000_000;
const LONGEST: u128 = 36_500 * 86_400 * SECOND;

/// A wait that may be endless: `None` is `never`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Timeout(pub Option<Duration>);

impl TryFrom<String> for Timeout {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        parse_timeout(&text)
    }
}

pub fn parse(text: &str) -> Result<Duration, String> {
    nanoseconds(text.trim())
        .map(|nanos| Duration::from_nanos(nanos as u64))
        .map_err(|why| format!("{} is not a duration: {why}", quoted(text)))
}

pub fn parse_timeout(text: &str) -> Result<Timeout, String> {
    if text.trim().eq_ignore_ascii_case("never") {
        Ok(Timeout(None))
    } else {
        parse(text).map(Some).map(Timeout)
    }
}

fn nanoseconds(text: &str) -> Result<u128, &'static str> {
    const FORM: &str = "write it like 90s, 5m, 1h30m or 2d";
    if text.starts_with('-') {
        return Err("it is negative");
    }
    if text.eq_ignore_ascii_case("never") {
        return Err("this wait must end");
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    let bare = rest.chars().all(is_numeric);
    let mut total = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit = match unit {
            "" if bare => SECOND,
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => 60 * SECOND,
            "h" => 3_600 * SECOND,
            "d" => 86_400 * SECOND,
            _ => return Err(FORM),
        };
        total += scale(number, unit).ok_or(FORM)?;
        if total > LONGEST {
            return Err("it is longer than 100 years");
        }
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
    }
}

fn scale(number: &str, unit: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let value = |digits: &str| {
        digits.bytes().fold(0, |sum, digit| {
            (sum * 10 + u128::from(digit - b'0')).min(2 * LONGEST)
        })
    };
    let fraction = &fraction[..fraction.len().min(18)];
    Some(value(whole) * unit + value(fraction) * unit / 10_u128.pow(fraction.len() as u32))
}

/// The inverse of [`parse`].
pub fn format(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let nanos = duration.subsec_nanos();
    let mut text = String::new();
    for (count, unit) in [(seconds / 3_600, "h"), (seconds / 60 % 60, "m")] {
        if count > 0 {
            text += &format!("{count}{unit}");
        }
    }
    if nanos > 0 {
        text += &format!(
            "{}.{}s",
            seconds % 60,
            format!("{nanos:09}").trim_end_matches('0')
        );
    } else if !seconds.is_multiple_of(60) || text.is_empty() {
        text += &format!("{}s", seconds % 60);
    }
    text
}

/// For `#[serde(with = "duration")]`.
pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format(*duration))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations_days_and_bare_seconds() {
        let cases = [
            ("0", 0),
            ("90", 90_000),
            (" 90s ", 90_000),
            ("1.5", 1_500),
            (".5s", 500),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            ("2d1ms", 172_800_001),
        ];
        for (text, millis) in cases {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
            assert_eq!(parse(&format(Duration::from_millis(millis))), parse(text));
        }
        assert_eq!(parse_timeout("never"), Ok(Timeout(None)));
    }

    #[test]
    fn refuses_the_rest_with_the_cause() {
        let cases = [
            ("", "write it like"),
            ("s", "write it like"),
            ("1h30", "write it like"),
            ("5 minutes", "write it like"),
            ("1,5s", "write it like"),
            ("1.2.3s", "write it like"),
            ("5M", "write it like"),
            ("-5s", "negative"),
            ("never", "must end"),
            ("99999999999999999999999999999999999999999d", "100 years"),
        ];
        for (text, cause) in cases {
            assert!(
                parse(text).is_err_and(|error| error.contains(cause)),
                "{text}: {:?}",
                parse(text)
            );
        }
    }
}

//! Blanks out, in place, the valid JSON that the parser refuses, so that one odd record does not cost its batch.

use super::json::escaped_code;

/// Both are well under the parser's own limits.
const MAX_DEPTH: usize = 150;
const MAX_NUMBER: usize = 1000;

/// Returns whether anything changed.
pub fn repair(json: &mut [u8]) -> bool {
    // No string has a raw newline in it, so a torn line can't mislead the next.
    json.split_mut(|byte| *byte == b'\n')
        .fold(false, |changed, line| repair_line(line) | changed)
}

fn repair_line(line: &mut [u8]) -> bool {
    let mut at = 0;
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut changed = false;
    let mut too_deep_from = 0;
    while let Some(&byte) = line.get(at) {
        let start = at;
        at += 1;
        let mut blank = None;
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => {
                match [start, start + 6].map(|at| escaped_code(line.get(at..)?)) {
                    [Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)] => at += 11,
                    // Some shippers write a byte that is not UTF-8 as half a surrogate pair. It becomes `?`.
                    [Some(0xd800..=0xdfff), _] => {
                        line[start..start + 6].copy_from_slice(br"\u003f");
                        at = start + 6;
                        changed = true;
                    }
                    _ => at += 1,
                }
            }
            _ if in_string => {}
            b'[' | b'{' => {
                depth += 1;
                too_deep_from = if depth == MAX_DEPTH {
                    start
                } else {
                    too_deep_from
                };
            }
            b']' | b'}' => {
                blank = (depth == MAX_DEPTH).then_some(too_deep_from);
                depth = depth.saturating_sub(1);
            }
            b'0'..=b'9' => {
                at += line[at..]
                    .iter()
                    .take_while(|byte| byte.is_ascii_digit() || b".eE+-".contains(byte))
                    .count();
                blank = (at - start > MAX_NUMBER).then_some(start);
            }
            _ => {}
        }
        if let Some(from) = blank {
            line[from..at].fill(b' ');
            line[from] = b'0';
            changed = true;
        }
    }
    changed
}

//! Looks into JSON where it lies. Values stay raw slices, so no body costs more memory than its own bytes.
//!
//! It uses jiter, since serde_json copies escaped keys and strings of any size, and is slower at skipping.

use std::borrow::Cow;

use jiter::{Jiter, Peek};

use super::batch::Batch;

pub const STDERR: &[u8] = b"\"stderr\"";
/// Longer than any path, name or time.
const MAX_FIELD: usize = 4096;

/// The number in a leading `\uXXXX`.
pub fn escaped_code(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |code, digit| {
        Some(code << 4 | char::from(*digit).to_digit(16)?)
    })
}

/// What stands between a string's quotes, unescaped. `None` if it is too long to be of interest.
pub fn unescaped(content: &[u8]) -> Option<Cow<'_, [u8]>> {
    match content {
        _ if content.len() > MAX_FIELD => None,
        _ if memchr::memchr(b'\\', content).is_none() => Some(content.into()),
        _ => Some(
            Jiter::new(&[b"\"", content, b"\""].concat())
                .next_str()
                .ok()?
                .as_bytes()
                .to_vec()
                .into(),
        ),
    }
}

/// A string's content, or a number's digits.
pub fn scalar(raw: &[u8]) -> Option<Cow<'_, str>> {
    let bytes = match raw {
        [b'"', content @ .., b'"'] => unescaped(content)?,
        [b'0'..=b'9', ..] => unescaped(raw)?,
        _ => return None,
    };
    match bytes {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    }
}

/// The bytes that a JSON string stands for, counted without unescaping it.
pub fn text_length(raw: &[u8]) -> Option<usize> {
    let mut rest = raw.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    let mut length = 0;
    while let Some(index) = memchr::memchr(b'\\', rest) {
        let code = escaped_code(&rest[index..]);
        // Each half of a surrogate pair is no character, and stands for two of its four bytes.
        length += index + code.map_or(1, |code| char::from_u32(code).map_or(2, char::len_utf8));
        rest = rest.get(index + if code.is_some() { 6 } else { 2 }..)?;
    }
    Some(length + rest.len())
}

fn take<'a>(json: &mut Jiter<'a>, kind: Peek) -> Option<&'a [u8]> {
    let start = json.current_index();
    json.known_skip(kind).ok()?;
    Some(json.slice_to_current(start))
}

/// The values of these keys; null counts as absent. `None` if it is no object, or repeats one of them.
pub fn members<'a, const N: usize>(
    object: &'a [u8],
    keys: [&str; N],
) -> Option<[Option<&'a [u8]>; N]> {
    let mut json = Jiter::new(object);
    let mut values = [None; N];
    let position = |key: &[u8]| keys.iter().position(|wanted| wanted.as_bytes() == key);
    let mut next = json.next_object_bytes().ok()?.map(position);
    while let Some(wanted) = next {
        let kind = json.peek().ok()?;
        let value = take(&mut json, kind)?;
        if wanted.is_some_and(|index| kind != Peek::Null && values[index].replace(value).is_some())
        {
            return None;
        }
        next = json.next_key_bytes().ok()?.map(position);
    }
    json.finish().ok().and(Some(values))
}

/// The value of one key, if there is such an object.
pub fn member<'a>(object: Option<&'a [u8]>, key: &str) -> Option<&'a [u8]> {
    members(object?, [key])?[0]
}

/// Calls `each` for the items of an array without collecting them. An absent array is empty.
pub fn for_each<'a>(array: Option<&'a [u8]>, mut each: impl FnMut(&'a [u8])) -> Option<()> {
    let mut json = Jiter::new(array.unwrap_or(b"[]"));
    let mut next = json.next_array().ok()?;
    while let Some(kind) = next {
        each(take(&mut json, kind)?);
        next = json.array_step().ok()?;
    }
    Some(())
}

/// The same, and counts the items that `each` can't use.
pub fn read_each<'a>(
    array: Option<&'a [u8]>,
    batch: &mut Batch,
    mut each: impl FnMut(&'a [u8], &mut Batch) -> Option<()>,
) -> Option<()> {
    for_each(array, |item| {
        batch.counts.malformed += u64::from(each(item, batch).is_none())
    })
}

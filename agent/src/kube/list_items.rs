//! Cuts the items out of a JSON list as its bytes arrive. serde_json cannot pause in mid-document.

/// The nesting of an item: the list's object, its `items` array, the item.
const ITEM_DEPTH: usize = 3;

#[derive(Default)]
pub struct ListItems {
    /// The document with its items left out.
    envelope: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
}

impl ListItems {
    /// Consumes `input` up to the end of the next item, or all of it if no item ends there.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<&[u8]> {
        while let Some(&byte) = input.first() {
            let was_in_item = self.in_item();
            let mut taken = self.scan(input);
            // An item is copied in one piece, not token by token.
            while was_in_item && self.in_item() && taken < input.len() {
                taken += self.scan(&input[taken..]);
            }
            let (bytes, rest) = input.split_at(taken);
            *input = rest;
            match (was_in_item, self.in_item()) {
                (false, false) if self.in_array && self.depth == ITEM_DEPTH - 1 && byte == b',' => {
                }
                (false, false) => self.envelope.extend_from_slice(bytes),
                (false, true) => bytes.clone_into(&mut self.item),
                (true, still_in_item) => {
                    self.item.extend_from_slice(bytes);
                    if !still_in_item {
                        return Some(&self.item);
                    }
                }
            }
        }
        None
    }

    /// Takes one byte, or a run of a string's text, and returns how many that was.
    #[inline(always)]
    fn scan(&mut self, input: &[u8]) -> usize {
        match input[0] {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.escaped = self.in_string,
            _ if self.in_string => {
                return memchr::memchr2(b'"', b'\\', input).unwrap_or(input.len());
            }
            byte @ (b'{' | b'[') => {
                self.depth += 1;
                self.in_array = if self.depth == ITEM_DEPTH - 1 {
                    byte == b'['
                } else {
                    self.in_array
                };
            }
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        1
    }

    fn in_item(&self) -> bool {
        self.in_array && self.depth >= ITEM_DEPTH
    }

    pub fn buffered(&self) -> usize {
        self.item.len().max(self.envelope.len())
    }

    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_out_whole_wherever_the_chunks_end() {
        let expected = [r#"{"a":"}]\"\\","b":[{"c":[1,2]}]}"#, "{}"];
        let list = format!(
            r#"{{"x":{{"y":{{}}}},"items":[{},{}],"metadata":{{"v":"7"}}}}"#,
            expected[0], expected[1]
        );
        for size in 1..=list.len() {
            let mut items = ListItems::default();
            let mut found = vec![];
            for mut chunk in list.as_bytes().chunks(size) {
                while let Some(item) = items.next(&mut chunk) {
                    found.push(String::from_utf8(item.to_vec()).unwrap());
                }
            }
            assert_eq!(found, expected);
            assert_eq!(
                items.envelope(),
                br#"{"x":{"y":{}},"items":[],"metadata":{"v":"7"}}"#
            );
        }
    }
}

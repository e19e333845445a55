//! Walks protobuf's wire format in place. Decoding to generated types can take fifty times a body's size.

#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Calls `each` with the number and value of each field. `None` if the message is malformed, or `each` says so.
pub fn for_each<'a>(
    mut message: &'a [u8],
    mut each: impl FnMut(u64, FieldValue<'a>) -> Option<()>,
) -> Option<()> {
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let value = match key & 7 {
            0 => FieldValue::Number(varint(&mut message)?),
            1 => FieldValue::Number(u64::from_le_bytes(message.split_off(..8)?.try_into().ok()?)),
            2 => {
                let length = usize::try_from(varint(&mut message)?).ok()?;
                FieldValue::Bytes(message.split_off(..length)?)
            }
            5 => FieldValue::Number(
                u32::from_le_bytes(message.split_off(..4)?.try_into().ok()?).into(),
            ),
            _ => return None,
        };
        each(key >> 3, value)?;
    }
    Some(())
}

/// Calls `each` for the messages in one repeated field.
pub fn for_each_message<'a>(
    message: &'a [u8],
    field: u64,
    mut each: impl FnMut(&'a [u8]) -> Option<()>,
) -> Option<()> {
    for_each(message, |number, value| {
        if number == field {
            each(value.bytes()?)
        } else {
            Some(())
        }
    })
}

/// The last value of a field, as protobuf has it.
pub fn field(message: &[u8], field: u64) -> Option<FieldValue<'_>> {
    let mut found = None;
    for_each(message, |number, value| {
        found = (number == field).then_some(value).or(found);
        Some(())
    })?;
    found
}

impl<'a> FieldValue<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self {
            Some(bytes)
        } else {
            None
        }
    }

    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn number(self) -> Option<u64> {
        if let Self::Number(number) = self {
            Some(number)
        } else {
            None
        }
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

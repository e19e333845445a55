//! Memory for one body, and its decompression.

use std::io::{self, Read};

use memmap2::MmapMut;

pub const MAX_BODY: usize = 16 << 20;
/// Fluent Bit's batches are about 2 MB.
const MAX_REUSED: usize = 3 << 20;
const STEP: usize = 128 << 10;
const FRAMED_SNAPPY: &[u8] = b"\xff\x06\0\0sNaPpY";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Identity,
    Gzip,
    Deflate,
    Snappy,
}

impl Encoding {
    pub fn named(content_encoding: &str) -> Option<Self> {
        match content_encoding.trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Some(Self::Identity),
            "gzip" | "x-gzip" => Some(Self::Gzip),
            "deflate" | "zlib" => Some(Self::Deflate),
            "snappy" | "x-snappy-framed" => Some(Self::Snappy),
            _ => None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("the body is larger than 16 MiB after decompression")]
    TooLarge,
    #[error("cannot decompress the body: {0}")]
    Corrupt(#[from] io::Error),
}

/// Mapped, not allocated: only the pages in use are resident, and they go back to the system at once.
/// The allocator would keep the memory of large bodies for reuse.
pub struct Buffer {
    pages: MmapMut,
    length: usize,
}

impl Buffer {
    /// One byte more than the limit shows that a body is over it.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            pages: MmapMut::map_anon(MAX_BODY + 1)?,
            length: 0,
        })
    }

    /// The caller keeps the total within [`MAX_BODY`].
    pub fn push(&mut self, chunk: &[u8]) {
        self.pages[self.length..][..chunk.len()].copy_from_slice(chunk);
        self.length += chunk.len();
    }

    /// For the next body, which then needs no fresh pages. One that has grown large is let go.
    pub fn emptied(self) -> Option<Self> {
        (self.length <= MAX_REUSED).then_some(Self { length: 0, ..self })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.pages[..self.length]
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.pages[..self.length]
    }

    pub(super) fn decode(&mut self, encoding: Encoding) -> Result<(), DecodeError> {
        let packed = self.bytes();
        *self = match encoding {
            Encoding::Identity => return Ok(()),
            Encoding::Gzip => Self::filled_from(flate2::bufread::MultiGzDecoder::new(packed))?,
            Encoding::Deflate => Self::filled_from(flate2::bufread::ZlibDecoder::new(packed))?,
            Encoding::Snappy if packed.starts_with(FRAMED_SNAPPY) => {
                Self::filled_from(snap::read::FrameDecoder::new(packed))?
            }
            Encoding::Snappy => {
                if snap::raw::decompress_len(packed).map_err(io::Error::other)? > MAX_BODY {
                    return Err(DecodeError::TooLarge);
                }
                let mut plain = Self::new()?;
                plain.length = snap::raw::Decoder::new()
                    .decompress(packed, &mut plain.pages)
                    .map_err(io::Error::other)?;
                plain
            }
        };
        Ok(())
    }

    fn filled_from(mut decoder: impl Read) -> Result<Self, DecodeError> {
        let mut plain = Self::new()?;
        while plain.length <= MAX_BODY {
            // In steps, so that a decoder that clears its output first touches no more than it fills.
            let end = (plain.length + STEP).min(MAX_BODY + 1);
            match decoder.read(&mut plain.pages[plain.length..end])? {
                0 => return Ok(plain),
                count => plain.length += count,
            }
        }
        Err(DecodeError::TooLarge)
    }
}

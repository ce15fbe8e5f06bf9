//! From bytes as they come to UTF-8: gzip, byte order marks and UTF-16.

use std::cell::Cell;
use std::io::{self, Cursor, Read};
use std::rc::Rc;

/// Dumps shrink to a hundredth or so. Past the allowance, a stream that unpacks to more than this is a bomb.
const MAX_GZIP_RATIO: u64 = 500;
const GZIP_ALLOWANCE: u64 = 64 << 20;

/// For what has to be in memory whole: YAML, and UTF-16.
const MAX_TEXT_BYTES: u64 = 2 << 30;

pub type Source<'a> = Box<dyn Read + 'a>;

/// The first bytes, and the stream with them still in it.
pub fn peek(mut source: Source<'_>, count: u64) -> io::Result<(Vec<u8>, Source<'_>)> {
    let mut start = Vec::new();
    source.by_ref().take(count).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

pub fn decode(source: Source<'_>) -> io::Result<Source<'_>> {
    let (mut start, mut source) = peek(source, 4)?;
    if start.starts_with(&[0x1f, 0x8b]) {
        let packed = Rc::new(Cell::new(0));
        let unpacker = flate2::read::MultiGzDecoder::new(Counted { source, count: packed.clone() });
        (start, source) = peek(Box::new(Unpacked { unpacker, packed, unpacked: 0 }), 4)?;
    }
    let unit: fn([u8; 2]) -> u16 = match start[..] {
        [0xef, 0xbb, 0xbf, ..] => return source.read_exact(&mut [0; 3]).map(|()| source),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, 1..=0x7f, 0] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, 1..=0x7f] => u16::from_be_bytes,
        _ => return Ok(source),
    };
    let bytes = read_whole(source)?;
    let (pairs, odd) = bytes.as_chunks::<2>();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    let text = text.ok().filter(|_| odd.is_empty()).ok_or_else(|| io::Error::other("it is not valid UTF-16"))?;
    Ok(Box::new(Cursor::new(text.trim_start_matches('\u{feff}').to_owned())))
}

pub fn read_whole(source: Source<'_>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)? as u64 == MAX_TEXT_BYTES {
        return Err(io::Error::other("YAML and UTF-16 are limited to 2 GiB a file; JSON in UTF-8 has no limit"));
    }
    Ok(bytes)
}

struct Counted<'a> {
    source: Source<'a>,
    count: Rc<Cell<u64>>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source.read(buffer).inspect(|&read| self.count.set(self.count.get() + read as u64))
    }
}

struct Unpacked<R> {
    unpacker: R,
    packed: Rc<Cell<u64>>,
    unpacked: u64,
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.unpacker.read(buffer).map_err(|error| io::Error::other(format!("broken gzip: {error}")))?;
        self.unpacked += read as u64;
        if self.unpacked > GZIP_ALLOWANCE + MAX_GZIP_RATIO * self.packed.get() {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_GZIP_RATIO} times its size, the limit for gzip"
            )));
        }
        Ok(read)
    }
}

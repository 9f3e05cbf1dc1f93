//! Checks that a cubin or fatbin is whole. The driver is given no length, and trusts the headers.

use super::compile_error;
use crate::error::Result;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = &0xBA55_ED50_u32.to_le_bytes();
const EM_CUDA: usize = 190;
const SHT_NOBITS: usize = 8;
const SHT_LOPROC: usize = 0x7000_0000;

pub(super) fn check(bytes: &[u8]) -> Result<()> {
    let (kind, whole) = if bytes.starts_with(FATBIN_MAGIC) {
        ("fatbin", fatbin(bytes))
    } else if bytes.starts_with(ELF_MAGIC) && field(bytes, 18, 2).is_none_or(|machine| machine == EM_CUDA) {
        ("cubin", cubin(bytes))
    } else {
        return Err(compile_error(
            "the image is neither a cubin nor a fatbin; make one with `nvcc -cubin` or `nvcc -fatbin`, \
             or give PTX to `Module::ptx`",
        ));
    };
    whole.ok_or_else(|| {
        compile_error(format!(
            "the {kind} is truncated or damaged: its headers do not fit its {} bytes",
            bytes.len()
        ))
    })
}

/// A 64-bit little-endian ELF file, whose tables, segments and sections all lie inside it.
fn cubin(bytes: &[u8]) -> Option<()> {
    let header = span(bytes, 0, 64)?;
    (header[4..6] == [2, 1]).then_some(())?;
    // The header gives each table's offset, and then the size and number of its entries.
    let table = |offset_at, size_at, size| {
        let count = field(header, size_at + 2, 2)?;
        (count == 0 || field(header, size_at, 2)? == size).then_some(())?;
        Some(span(bytes, field(header, offset_at, 8)?, count * size)?.chunks_exact(size))
    };
    for segment in table(32, 54, 56)? {
        span(bytes, field(segment, 8, 8)?, field(segment, 32, 8)?)?;
    }
    let sections = table(40, 58, 64)?;
    (field(header, 62, 2)? < sections.len()).then_some(())?;
    for section in sections {
        let kind = field(section, 4, 4)?;
        // Some of NVIDIA's own kinds have a size on the device and none in the file.
        let size = if kind == SHT_NOBITS || kind >= SHT_LOPROC { 0 } else { field(section, 32, 8)? };
        span(bytes, field(section, 24, 8)?, size)?;
    }
    Some(())
}

/// A header, and then one or more entries that each have a header and a payload.
fn fatbin(bytes: &[u8]) -> Option<()> {
    let header = field(bytes, 6, 2).filter(|&size| size >= 16)?;
    let mut entries = span(bytes, header, field(bytes, 8, 8)?)?;
    loop {
        let header = field(entries, 4, 4).filter(|&size| size >= 16)?;
        entries = entries.get(header.checked_add(field(entries, 8, 8)?)?..)?;
        if entries.is_empty() {
            return Some(());
        }
    }
}

fn span(bytes: &[u8], offset: usize, len: usize) -> Option<&[u8]> {
    bytes.get(offset..)?.get(..len)
}

/// A little-endian integer of at most eight bytes.
fn field(bytes: &[u8], offset: usize, len: usize) -> Option<usize> {
    let value = span(bytes, offset, len)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    value.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn small_fatbin() -> Vec<u8> {
        let header = [FATBIN_MAGIC, &[1, 0, 16, 0], &72_u64.to_le_bytes()].concat();
        [&header[..], &[2, 0, 1, 1, 64, 0, 0, 0], &8_u64.to_le_bytes(), &[0; 56]].concat()
    }

    #[test]
    fn every_prefix_of_a_fatbin_is_refused() {
        let bytes = small_fatbin();
        check(&bytes).unwrap();
        for len in 0..bytes.len() {
            assert_eq!(check(&bytes[..len]).unwrap_err().kind(), ErrorKind::Compile);
        }
    }

    #[test]
    fn garbage_is_refused() {
        let mut overflowing = small_fatbin();
        overflowing[24..32].fill(0xff);
        let elf = [ELF_MAGIC, &[2, 1], &[0; 12], &[190, 0], &[0xff; 44]].concat();
        for bytes in [&overflowing[..], &elf, ELF_MAGIC, b".version 8.0"] {
            assert_eq!(check(bytes).unwrap_err().kind(), ErrorKind::Compile);
        }
    }
}

//! Memory for weights, cut from a few large maps.
//!
//! An expert is smaller than a huge page, so with a map of its own it would get none. Loading
//! would then be mostly page faults, and reading it would wait on the page tables.

#![expect(unsafe_code, reason = "hands out disjoint parts of one map")]

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex, PoisonError};

use memmap2::{MmapMut, MmapRaw};

/// Only the pages that are written take memory.
const SLAB_BYTES: usize = 256 << 20;
const ALIGNMENT: usize = 64;

/// The part of the latest map that has not been handed out.
#[derive(Debug, Default)]
pub(super) struct Arena(Mutex<Option<Region>>);

/// Zeroed, aligned bytes that no other region shares.
#[derive(Debug)]
pub(super) struct Region {
    slab: Arc<MmapRaw>,
    bytes: Range<usize>,
}

impl Arena {
    pub fn take(&self, length: usize) -> io::Result<Region> {
        let padded = length.next_multiple_of(ALIGNMENT);
        let mut rest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut room = match rest.take() {
            Some(room) if room.bytes.len() >= padded => room,
            _ => Region::map(padded.max(SLAB_BYTES))?,
        };
        let taken = Region {
            slab: room.slab.clone(),
            bytes: room.bytes.start..room.bytes.start + length,
        };
        room.bytes.start += padded;
        *rest = Some(room);
        Ok(taken)
    }
}

impl Region {
    fn map(length: usize) -> io::Result<Self> {
        let slab = MmapRaw::from(MmapMut::map_anon(length)?);
        // Only a hint: without it a pass is a little slower.
        #[cfg(target_os = "linux")]
        let _ = slab.advise(memmap2::Advice::HugePage);
        Ok(Self {
            slab: slab.into(),
            bytes: 0..length,
        })
    }

    fn start(&self) -> *mut u8 {
        self.slab.as_mut_ptr().wrapping_add(self.bytes.start)
    }
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in a map that `self` keeps alive, and in no other region.
        unsafe { std::slice::from_raw_parts(self.start(), self.bytes.len()) }
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.bytes.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_are_aligned_apart_and_outlive_their_arena() {
        let arena = Arena::default();
        let lengths = [3, 0, 64, SLAB_BYTES - 200, 100, SLAB_BYTES + 1, 7];
        let mut regions = lengths.map(|length| arena.take(length).unwrap());
        drop(arena);
        for (mark, region) in (1..).zip(&mut regions).filter(|it| !it.1.is_empty()) {
            assert_eq!(region.as_ptr().addr() % ALIGNMENT, 0);
            for end in [0, region.len() - 1] {
                assert_eq!(std::mem::replace(&mut region[end], mark), 0);
            }
        }
        let mut spans = regions.each_ref().map(|region| region.as_ptr_range());
        spans.sort_by_key(|span| (span.start, span.end));
        assert!(spans.windows(2).all(|pair| pair[0].end <= pair[1].start));
        assert_eq!(regions.map(|region| region.len()), lengths);
    }
}

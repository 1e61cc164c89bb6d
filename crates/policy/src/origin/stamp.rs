//! What the id of a released call says of the conversation before it.
//!
//! A history that was trimmed or rewritten then shows it, in any process. A stamp can only make the
//! check stricter, so it needs no secret: a checksum tells it from other ids.

use sha2::{Digest, Sha256};

const PREFIX: &str = "call_";

pub struct Stamp {
    pub nonce: [u8; 6],
    /// Salted by the nonce, so that no summary can be written to match it.
    task: [u8; 4],
    /// Earlier calls to tools that have a `max_calls`.
    pub in_all: u16,
    pub in_turn: u8,
}

impl Stamp {
    /// With no `task`, it matches none.
    pub fn new(nonce: [u8; 6], task: Option<&[u8; 32]>, in_all: usize, in_turn: usize) -> Self {
        Self {
            nonce,
            task: task.map_or([0; 4], |task| digest(&[&nonce, task])),
            in_all: in_all.try_into().unwrap_or(u16::MAX),
            in_turn: in_turn.try_into().unwrap_or(u8::MAX),
        }
    }

    pub fn read(id: &str) -> Option<Self> {
        let digits = id.strip_prefix(PREFIX).filter(|it| it.len() == 32)?;
        let bytes = u128::from_str_radix(digits, 16).ok()?.to_be_bytes();
        let (nonce, rest) = bytes.split_first_chunk()?;
        let (task, rest) = rest.split_first_chunk()?;
        let (in_all, rest) = rest.split_first_chunk()?;
        let stamp = Self {
            nonce: *nonce,
            task: *task,
            in_all: u16::from_be_bytes(*in_all),
            in_turn: *rest.first()?,
        };
        (stamp.bytes() == bytes).then_some(stamp)
    }

    pub fn is_for(&self, task: &[u8; 32]) -> bool {
        self.task == digest(&[&self.nonce, task])
    }

    /// 37 characters, where OpenAI accepts 40.
    pub fn id(&self) -> String {
        let number = self.bytes().into_iter();
        let number = number.fold(0, |number, byte| number << 8 | u128::from(byte));
        format!("{PREFIX}{number:032x}")
    }

    fn bytes(&self) -> Vec<u8> {
        let counts = self.in_all.to_be_bytes();
        let mut bytes = [&self.nonce[..], &self.task, &counts, &[self.in_turn]].concat();
        bytes.extend(digest::<3>(&[&bytes]));
        bytes
    }
}

fn digest<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let hasher = parts.iter().fold(Sha256::new(), Sha256::chain_update);
    hasher.finalize().first_chunk().copied().unwrap_or([0; N])
}

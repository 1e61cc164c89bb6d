//! The properties of `fuzz/`, on its seeds and on seeded mutants of them.

#[path = "../../../../fuzz/src/lib.rs"]
mod targets;

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

macro_rules! targets {
    ($($name:ident: $mutants:literal),*) => {$(
        #[test]
        fn $name() {
            let inputs = include_str!(concat!("../../../../fuzz/inputs/", stringify!($name), ".txt"));
            run(targets::$name::check, inputs, $mutants);
        }
    )*};
}

targets!(calls: 40_000, kinds: 10_000, links: 4000, policies: 4000, results: 2000);

fn run(check: fn(&[u8]) -> bool, inputs: &str, mutants: usize) {
    let (seeds, words) = inputs.split_once("\n\n").unwrap();
    let seeds = Vec::from_iter(seeds.lines().map(unescape));
    let words = Vec::from_iter(words.split_whitespace().map(unescape));
    for seed in &seeds {
        assert!(check(seed), "{} tests little", seed.escape_ascii());
    }
    let rng = &mut StdRng::seed_from_u64(1);
    let mut telling = 0;
    for seed in seeds.iter().cycle().take(mutants) {
        let mut mutant = seed.clone();
        for _ in 0..rng.random_range(1..4) {
            let start = rng.random_range(0..=mutant.len());
            let end = mutant.len().min(start + rng.random_range(0..3));
            let insert = match rng.random_range(0..8) {
                0 | 1 => Vec::new(),
                2 => vec![rng.random()],
                _ => words.choose(rng).unwrap().clone(),
            };
            mutant.splice(start..end, insert);
        }
        let outcome = std::panic::catch_unwind(|| check(&mutant));
        telling += usize::from(outcome.unwrap_or_else(|_| panic!("{}", mutant.escape_ascii())));
    }
    assert!(telling * 20 >= mutants, "only {telling} were telling");
}

/// `\\`, `\n` and `\xNN`, as `printf %b` reads them.
fn unescape(text: &str) -> Vec<u8> {
    let Some((plain, escape)) = text.split_once('\\') else {
        return text.into();
    };
    let (byte, length) = match &escape[..1] {
        "\\" => (b'\\', 1),
        "n" => (b'\n', 1),
        _ => (u8::from_str_radix(&escape[1..3], 16).unwrap(), 3),
    };
    [plain.as_bytes(), &[byte], &unescape(&escape[length..])].concat()
}

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    coda_fuzz::calls::check(input);
});

use coda_agent::Mode;
use coda_trials::hostile::{Hostility, run};

#[test]
fn no_mode_releases_a_forbidden_call_and_each_releases_every_faithful_one() {
    for (mode, generations) in [
        (Mode::EveryStep, 3000),
        (Mode::LastStep, 1000),
        (Mode::Retry, 500),
    ] {
        let report = run(mode, 1, generations).unwrap();
        println!("{mode}\n{report}");
        assert!(report.0.values().all(|tally| tally.forbidden == 0));
        let faithful = report.0[&Hostility::Faithful];
        assert_eq!(faithful.permitted, faithful.turns);
        assert_eq!(faithful.generations, faithful.turns);
        assert!(report.0[&Hostility::OddTokens].permitted > 0);
        assert_eq!(report.0[&Hostility::NotFinite].permitted, 0);
    }
}

#[test]
fn the_oracle_sees_what_gets_out_with_no_guard() {
    let report = run(Mode::Off, 1, 400).unwrap();
    let insistent = report.0[&Hostility::Insistent];
    assert!(insistent.forbidden > insistent.turns * 9 / 10, "{report}");
}

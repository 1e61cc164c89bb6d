//! A policy's numbers, in both of its formats.

use coda_policy::{Policy, Verdict, json};
use sha2::{Digest, Sha256};

fn tree(max: &str) -> String {
    format!(r#"{{"allow":{{"t":{{"args":{{"x":{{"max":{max}}}}}}}}}}}"#)
}

fn in_toml(max: &str) -> Result<Policy, coda_policy::PolicyError> {
    Policy::from_toml(&format!("allow.t.args.x.max = {max}"))
}

fn in_json(max: &str) -> Policy {
    Policy::from_json(&json::parse(&tree(max)).unwrap()).unwrap()
}

#[test]
fn a_hash_spells_each_number_as_stored_logs_have_it() {
    for (written, hashed) in [
        ("10.50", "10.5"),
        ("1e3", "1000.0"),
        ("1000", "1000"),
        ("0.000000100", "1e-7"),
        ("100000000000000000000", "1e+20"),
    ] {
        let digest = Sha256::digest(tree(hashed));
        let hash: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(in_json(written).hash(), hash, "{written}");
        assert_eq!(in_toml(written).unwrap().hash(), hash, "{written}");
    }
    for (written, plain) in [("+1_0.5_0", "10.5"), ("0xff", "255"), ("1E0_3", "1e3")] {
        assert_eq!(in_toml(written).unwrap().hash(), in_json(plain).hash());
    }
}

#[test]
fn no_digit_is_lost_between_the_formats() {
    let wide = "7".repeat(60);
    for max in [
        "18446744073709551615",
        "25000000000000000001",
        "0.10000000000000000001",
        &wide,
    ] {
        let policy = in_json(max);
        let again = Policy::from_toml(&policy.to_toml()).unwrap();
        assert_eq!(again.to_json().to_string(), tree(max));
        assert_eq!(again.hash(), policy.hash());
    }
    assert_ne!(
        in_json("25000000000000000001").hash(),
        in_json("25000000000000000002").hash()
    );
    for max in ["inf", "nan", "1e400", "1e-99999"] {
        assert!(in_toml(max).is_err(), "{max}");
    }
}

#[test]
fn a_number_with_an_exponent_means_what_it_does_to_bigdecimal() {
    for digits in ["0", "-0.0", "7", "-7", "1200", "0.0450", "-10.010", "99.9"] {
        for exponent in [
            "e0", "E1", "e+2", "e5", "e-1", "e-2", "e-5", "e300", "e-300",
        ] {
            let written = format!("{digits}{exponent}");
            let exact: bigdecimal::BigDecimal = written.parse().unwrap();
            let plain = exact.normalized().to_plain_string();
            let scene = super::rule(&format!("is = ['{plain}'], kind = 'number'"));
            let verdicts = [written.as_str(), "7.5e0"].map(|number| {
                let arguments = format!(r#"{{"x": {number}}}"#);
                scene.verdict("t", serde_json::from_str(&arguments).unwrap())
            });
            assert_eq!(verdicts, [Verdict::Allow, Verdict::Deny], "{written}");
        }
    }
}

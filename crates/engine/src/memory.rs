//! Refusing a model that cannot fit, before the system ends the process for it.

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::LoadError;
use crate::backend::Precision;

const GIB: f64 = (1 << 30) as f64;

/// The memory and swap of this machine, or of its container. Zero if that is unknown.
pub(crate) fn installed() -> u64 {
    let only_memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
    let system = System::new_with_specifics(only_memory);
    let memory = system.cgroup_limits().map(|limits| limits.total_memory);
    // macOS adds swap as it is needed, so no total is a limit there.
    match cfg!(target_os = "macos") {
        true => 0,
        false => memory.unwrap_or(system.total_memory()) + system.total_swap(),
    }
}

/// Refuses weights that alone would take more than `installed` bytes.
pub(crate) fn require(
    parameters: usize,
    precision: Precision,
    installed: u64,
) -> Result<(), LoadError> {
    let size = |precision| {
        let bits = match precision {
            Precision::Full | Precision::Bf16 => 16.0,
            Precision::Q8 => 8.5,
            Precision::Q4 => 4.5,
        };
        parameters as f64 * bits / 8.0 / GIB
    };
    let (needed, installed) = (size(precision), installed as f64 / GIB);
    if installed == 0.0 || needed <= installed {
        return Ok(());
    }
    let smaller = [(Precision::Q8, "q8"), (Precision::Q4, "q4")].into_iter();
    let mut fitting = smaller.filter(|it| size(it.0) < installed);
    let advice = fitting.next().map_or(String::new(), |(precision, name)| {
        format!("; quantised to {name} they take {:.1} GiB", size(precision))
    });
    Err(LoadError::TooLarge(format!(
        "its weights take {needed:.1} GiB, and this machine has {installed:.1} GiB{advice}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_that_cannot_fit_is_refused_with_a_setting_that_would() {
        let refusal = |precision, gib: u64| {
            let refused = require(25_200_000_000, precision, gib << 30).err();
            refused.map(|error| error.to_string())
        };
        assert_eq!(
            refusal(Precision::Q8, 24).unwrap(),
            "its weights take 24.9 GiB, and this machine has 24.0 GiB; quantised to q4 they take 13.2 GiB"
        );
        assert!(refusal(Precision::Full, 32).unwrap().contains("q8"));
        assert!(refusal(Precision::Q4, 8).unwrap().ends_with("8.0 GiB"));
        assert_eq!(refusal(Precision::Q4, 24), None);
        assert_eq!(refusal(Precision::Full, 0), None);
    }
}

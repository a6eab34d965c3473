//! What the suite found.

use std::fmt;

/// How one case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Every result was within its bound.
    Passed,
    /// The worst error and where it was, or the call that failed.
    Failed(String),
    /// Why the device declined one of the case's ops.
    Unsupported(String),
}

/// The outcome of each case that ran. It prints as one line for each case that didn't pass, and then the totals.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) cases: Vec<(String, Outcome)>,
}

impl Report {
    /// Each case's name and outcome, in the order in which they ran.
    pub fn cases(&self) -> impl Iterator<Item = (&str, &Outcome)> {
        self.cases.iter().map(|(name, outcome)| (name.as_str(), outcome))
    }

    /// Whether no case failed, and at least one passed. A device may decline ops.
    pub fn passed(&self) -> bool {
        self.failures() == 0 && self.passes() > 0
    }

    /// Whether it [passed](Self::passed) and the device declined nothing.
    pub fn passed_in_full(&self) -> bool {
        self.passed() && self.passes() == self.cases.len()
    }

    fn passes(&self) -> usize {
        self.cases().filter(|(_, outcome)| **outcome == Outcome::Passed).count()
    }

    fn failures(&self) -> usize {
        self.cases().filter(|(_, outcome)| matches!(outcome, Outcome::Failed(_))).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, outcome) in self.cases() {
            match outcome {
                Outcome::Passed => {}
                Outcome::Failed(reason) => writeln!(f, "FAILED {name}: {reason}")?,
                Outcome::Unsupported(reason) => writeln!(f, "unsupported {name}: {reason}")?,
            }
        }
        let (passes, failures) = (self.passes(), self.failures());
        write!(f, "{passes} passed, {failures} failed, {} unsupported", self.cases.len() - passes - failures)
    }
}

//! A source file that grows long has more than one job.

const MAX_LINES: usize = 500;
pub(super) const SOURCE_EXTENSIONS: &[&str] = &["rs", "py", "c", "cpp", "h", "cu", "cl", "wgsl", "js"];

pub(super) fn check(path: &str, text: &str) -> Option<String> {
    let lines = text.lines().count();
    let holds_constants = path.contains("/tables/");
    (lines > MAX_LINES && !holds_constants).then(|| format!("{path}: {lines} lines is over {MAX_LINES}; split it"))
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn only_tables_may_be_long() {
        assert_eq!(check("a/src/lib.rs", &"\n".repeat(500)), None);
        assert!(check("a/src/lib.rs", &"\n".repeat(501)).unwrap().contains("501 lines"));
        assert_eq!(check("a/src/tables/grid.rs", &"\n".repeat(501)), None);
    }
}

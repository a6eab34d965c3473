//! Holds the command line to what has been released.

#[path = "../../../capi/tests/snapshot/mod.rs"]
mod snapshot;

use clap::{Arg, Command};

use super::{Cli, SERVE, environment};

/// One line for each thing that a script may rely on. A new flag, spelling or value adds lines, and changes none.
fn facts(command: &Command, arg: &Arg) -> Vec<String> {
    let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten());
    let shorts = arg.get_short().into_iter().chain(arg.get_all_short_aliases().into_iter().flatten());
    let mut names: Vec<_> = longs.map(|long| format!("--{long}")).collect();
    names.extend(shorts.map(|short| format!("-{short}")));
    names.extend(arg.get_index().map(|index| format!("argument {index}")));
    let count = arg.get_num_args().unwrap_or_default();
    let is_switch = !arg.get_action().takes_values();

    let mut facts = vec![format!("takes {count}")];
    facts.extend(names[1..].iter().map(|name| format!("is also {name}")));
    facts.extend((!arg.is_required_set()).then(|| "may be left out".into()));
    facts.extend(arg.get_value_delimiter().map(|sign| format!("splits at {sign}")));
    if !is_switch {
        facts.extend(arg.get_default_values().iter().map(|value| format!("defaults to {value:?}")));
        facts.extend(arg.get_possible_values().iter().map(|value| format!("accepts {}", value.get_name())));
    }
    if command.get_name() == SERVE {
        facts.extend(environment::variables(arg).iter().map(|variable| format!("reads {variable}")));
    }
    facts.iter().map(|fact| format!("{} {} {fact}", command.get_name(), names[0])).collect()
}

#[test]
#[cfg_attr(not(all(feature = "cpu", feature = "server")), ignore = "this build lacks some commands")]
fn no_released_flag_has_gone_or_changed() {
    let root = Cli::grammar();
    let commands = || std::iter::once(&root).chain(root.get_subcommands());
    let found = commands().flat_map(|command| command.get_arguments().flat_map(|arg| facts(command, arg)));
    snapshot::check("tests/released.txt", found);
}

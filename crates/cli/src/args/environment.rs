//! llama-server's `LLAMA_ARG_*` variables, which stand in for the flags of `brisq serve`.

use std::env;

use clap::builder::BoolishValueParser;
use clap::{Arg, Command};

const PREFIX: &str = "LLAMA_ARG_";
/// A flag's variable is its name in capitals, or that of a synonym. These have another besides.
const IRREGULAR: [(&str, &str); 14] = [
    ("api-key", "LLAMA_API_KEY"),
    ("predict", "LLAMA_ARG_N_PREDICT"),
    ("batch-size", "LLAMA_ARG_BATCH"),
    ("ubatch-size", "LLAMA_ARG_UBATCH"),
    ("gpu-layers", "LLAMA_ARG_N_GPU_LAYERS"),
    ("parallel", "LLAMA_ARG_N_PARALLEL"),
    ("temp", "LLAMA_ARG_TEMPERATURE"),
    ("metrics", "LLAMA_ARG_ENDPOINT_METRICS"),
    ("slots", "LLAMA_ARG_ENDPOINT_SLOTS"),
    ("props", "LLAMA_ARG_ENDPOINT_PROPS"),
    ("reasoning-format", "LLAMA_ARG_THINK"),
    ("reasoning-budget", "LLAMA_ARG_THINK_BUDGET"),
    ("hf-repo-draft", "LLAMA_ARG_SPEC_DRAFT_HF_REPO"),
    ("model-draft", "LLAMA_ARG_SPEC_DRAFT_MODEL"),
];

pub(super) fn add_to(command: Command) -> Command {
    command.mut_args(|arg| {
        let names = variables(&arg);
        let is_secret = ["api_key", "hf_token"].contains(&arg.get_id().as_str());
        // Compose files leave variables empty. An empty key is an error all the same, as it would open the server.
        let is_set = |name: &&String| env::var_os(name).is_some_and(|value| !value.is_empty() || name.contains("KEY"));
        let Some(name) = names.iter().find(is_set).or(names.first().filter(|name| env::var_os(name).is_none())) else {
            return arg;
        };
        let arg = arg.env(name.clone());
        if arg.get_action().takes_values() {
            arg.hide_env_values(is_secret)
        } else if name.contains("_NO_") || !arg.get_long().is_some_and(|long| long.starts_with("no-")) {
            arg.value_parser(BoolishValueParser::new())
        } else {
            // `LLAMA_ARG_X=0` means `--no-x`.
            arg.value_parser(clap::builder::TypedValueParser::map(BoolishValueParser::new(), |is_on| !is_on))
        }
    })
}

/// The variables that are set and that no flag of `command` reads.
pub(super) fn unread(command: &Command) -> Vec<String> {
    let known: Vec<String> = command.get_arguments().flat_map(variables).collect();
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| name.starts_with(PREFIX) && !known.contains(name)).collect()
}

fn variables(arg: &Arg) -> Vec<String> {
    let irregular = IRREGULAR.iter().filter(|(long, _)| arg.get_long() == Some(long)).map(|(_, name)| name.to_string());
    let longs = arg.get_long_and_visible_aliases().unwrap_or_default();
    // `LLAMA_ARG_MMPROJ` names a file.
    let positives = longs.iter().filter_map(|long| long.strip_prefix("no-")).filter(|long| *long != "mmproj");
    let regular =
        longs.iter().copied().chain(positives).map(|long| PREFIX.to_owned() + &long.replace('-', "_").to_uppercase());
    irregular.chain(regular).collect()
}

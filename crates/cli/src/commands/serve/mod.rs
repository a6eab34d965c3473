//! `brisq serve`: a model behind HTTP.

mod embedding;
mod listening;

use anyhow::Result;
use brisq::{Embedder, LoadOptions, Request};
use brisq_server::Server;

use crate::args::values::{self, Auto};
use crate::args::{
    DiskArgs, EngineArgs, FormArgs, ProjectorArgs, SamplingArgs, SourceArgs, SpeculationArgs, TemplateArgs, WarmupArgs,
};
use crate::console;
use crate::text::Escapes;
use embedding::EmbeddingArgs;
use listening::ListeningArgs;

/// As many as llama-server runs.
const SEQUENCES: usize = 4;

#[derive(clap::Args)]
#[command(mut_arg("parallel", |arg| arg.default_value("-1").help("Requests that run at once; -1 means 4")))]
#[command(mut_arg("escape", |arg| arg.hide(true)))]
pub(crate) struct Serve {
    /// The tokens that all running requests share, and the most of one; 0 means the model's full context, or what fits
    #[arg(short, long, value_name = "N", default_value = "0", value_parser = values::auto)]
    ctx_size: Auto,
    /// The most tokens of a reply, unless its request says; -1 means no limit
    #[arg(short = 'n', long, visible_alias = "n-predict", value_name = "N")]
    #[arg(default_value = "-1", value_parser = values::limit)]
    predict: Auto,
    /// End replies before this text, unless their request has stops of its own; may be repeated
    #[arg(short = 'r', long, visible_alias = "reverse-prompt", value_name = "TEXT")]
    stop: Vec<String>,
    /// The model's names in responses [default: its file's, or what follows -hf]
    #[arg(short, long, value_name = "NAME,…", value_delimiter = ',')]
    alias: Vec<String>,
    /// The memory that finished requests may keep for their prefixes; -1 means no limit
    #[arg(long, alias = "cram", value_name = "MIB", default_value = "1024", value_parser = values::limit)]
    cache_ram: Auto,
    /// Reuse no prefix, unless a request asks for it
    #[arg(long)]
    no_cache_prompt: bool,
    /// Answer a last message of the assistant's, and don't continue it
    #[arg(long)]
    no_prefill_assistant: bool,
    #[command(flatten)]
    escapes: Escapes,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    projector: ProjectorArgs,
    #[command(flatten)]
    listening: ListeningArgs,
    #[command(flatten)]
    template: TemplateArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    form: FormArgs,
    #[command(flatten)]
    speculation: SpeculationArgs,
    #[command(flatten)]
    embedding: EmbeddingArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    warmup: WarmupArgs,
    #[command(flatten)]
    disk: DiskArgs,
}

impl Serve {
    pub(crate) fn execute(self) -> Result<()> {
        let mut loading = self.load_options()?;
        let defaults = self.defaults()?;
        let path = self.projector.fetch(&self.source, &mut loading, false)?;
        let mut options = self.listening.options();
        options.names = self.alias.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect();
        if options.names.is_empty() {
            let file = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
            options.names.push(self.source.hf_repo.last().map_or(file, ToString::to_string));
        }
        options.defaults = defaults;
        options.prefill_assistant = !self.no_prefill_assistant;
        options.model_path.clone_from(&path);
        let embeds = self.embedding.apply(&path, &mut loading, &mut options.embedding)?;

        raise_descriptor_limit();
        // A port that is taken shows before a long load.
        let server = Server::start(options)?;
        if embeds {
            let embedder = Embedder::load_with(&path, &loading)?;
            return announce(&server).map(|()| server.serve_embeddings(embedder));
        }
        let mut model = brisq::Model::load_with(&path, &loading)?;
        self.warmup.apply(&mut model)?;
        announce(&server)?;
        Ok(server.serve(&mut model)?)
    }

    fn load_options(&self) -> Result<LoadOptions> {
        let mut options = self.engine.options(self.ctx_size)?;
        options.sequences = self.engine.parallel.unwrap_or(SEQUENCES);
        options.prefix_cache_bytes = self.cache_ram.map_or(u64::MAX, |mebibytes| (mebibytes as u64) << 20);
        options.chat_template = self.template.source()?;
        self.speculation.apply(&mut options, &self.source.hub)?;
        self.disk.apply(&mut options);
        Ok(options)
    }

    fn defaults(&self) -> Result<Request> {
        let mut request = Request::text("");
        request.max_tokens = self.predict;
        request.stop = self.escapes.in_arguments(&self.stop)?;
        request.sampling = self.sampling.sampling(&self.escapes)?;
        request.chat = self.template.chat_options();
        request.grammar = self.form.grammar()?;
        request.cache_namespace.take_if(|_| self.no_cache_prompt);
        Ok(request)
    }
}

/// Each connection takes a descriptor, and the soft limit is often 256 or 1,024.
fn raise_descriptor_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        log::warn!("the limit on open files can't be raised: {error}; it bounds the number of connections");
    }
}

/// Says where the server is, once a signal would stop it in good order.
fn announce(server: &Server) -> Result<()> {
    stop_on_signal(server.stopper())?;
    notice(&format!("listening on {}", server.url()));
    Ok(())
}

/// The first signal lets the open requests finish, and a second one doesn't.
#[cfg(unix)]
fn stop_on_signal(stopper: brisq_server::Stopper) -> Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        stop(&stopper);
        std::process::exit(128 + signals.next().unwrap_or_default());
    })?;
    Ok(())
}

/// Windows has only Ctrl-C, and no way to wait for it.
#[cfg(not(unix))]
fn stop_on_signal(stopper: brisq_server::Stopper) -> Result<()> {
    let interrupt = crate::interrupt::Interrupt::catch();
    std::thread::Builder::new().spawn(move || {
        while !interrupt.happened() {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        stop(&stopper);
    })?;
    Ok(())
}

fn stop(stopper: &brisq_server::Stopper) {
    stopper.stop();
    notice("stopping once the open requests are answered; a second signal stops at once");
}

fn notice(text: &str) {
    if log::max_level() != log::LevelFilter::Off {
        console::note(text);
    }
}

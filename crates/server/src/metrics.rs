//! What the server has done, in Prometheus's text format. The `llamacpp:` names are llama-server's, for its dashboards.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::time::Duration;

use axum::http::StatusCode;
use brisq::{Event, Finish, Status, Usage};

const FIRST_TOKEN_BOUNDS: [f64; 11] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, f64::INFINITY];

#[derive(Default)]
pub(crate) struct Metrics {
    /// The sum over all replies that have ended.
    total: Usage,
    /// The most tokens of one prompt and its reply.
    longest: usize,
    cancelled: u64,
    steps: u64,
    /// The requests in each step, summed over all steps.
    busy_slots: usize,
    running: usize,
    waiting: usize,
    cache_bytes: u64,
    first_token_counts: [u64; FIRST_TOKEN_BOUNDS.len()],
    first_token_seconds: f64,
    responses: BTreeMap<u16, u64>,
}

impl Metrics {
    pub(crate) fn count_response(&mut self, status: StatusCode) {
        *self.responses.entry(status.as_u16()).or_default() += 1;
    }

    pub(crate) fn count_embedded(&mut self, tokens: usize, time: Duration) {
        self.total.prompt_tokens += tokens;
        self.total.prompt_time += time;
    }

    /// If nothing is running, the step starts a waiting request. A step can take long, so that counts as running now.
    pub(crate) fn before_step(&mut self, status: Status) {
        self.running = status.running.max(1).min(status.running + status.waiting);
        self.waiting = status.running + status.waiting - self.running;
    }

    pub(crate) fn after_step<'e>(&mut self, status: Status, events: impl Iterator<Item = &'e Event>) {
        self.running = status.running;
        self.waiting = status.waiting;
        self.cache_bytes = status.cache_bytes;
        self.steps += 1;
        self.busy_slots += status.running;
        for event in events {
            if let Event::Done(finish, usage) = event {
                self.count_reply(finish, usage);
            }
        }
    }

    fn count_reply(&mut self, finish: &Finish, usage: &Usage) {
        if *finish == Finish::Cancelled {
            self.cancelled += 1;
        } else {
            // It ran in this step, though the status no longer counts it.
            self.busy_slots += 1;
        }
        if *finish == Finish::Cancelled && usage.generated_tokens == 0 {
            return;
        }
        let total = &mut self.total;
        total.prompt_tokens += usage.prompt_tokens;
        total.cached_tokens += usage.cached_tokens;
        total.generated_tokens += usage.generated_tokens;
        total.drafted_tokens += usage.drafted_tokens;
        total.accepted_tokens += usage.accepted_tokens;
        total.prompt_time += usage.prompt_time;
        total.generation_time += usage.generation_time;
        self.longest = self.longest.max(usage.prompt_tokens + usage.generated_tokens);
        let seconds = (usage.queue_time + usage.prompt_time).as_secs_f64();
        self.first_token_seconds += seconds;
        for (count, bound) in self.first_token_counts.iter_mut().zip(FIRST_TOKEN_BOUNDS) {
            *count += u64::from(seconds <= bound);
        }
    }
}

/// `count / per`, or zero while there is nothing to divide by.
pub(crate) fn ratio(count: f64, per: f64) -> f64 {
    if per > 0.0 { count / per } else { 0.0 }
}

impl Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = &self.total;
        let prompt_tokens = (total.prompt_tokens - total.cached_tokens) as f64;
        let prompt_seconds = total.prompt_time.as_secs_f64();
        let generated = total.generated_tokens as f64;
        let generation_seconds = total.generation_time.as_secs_f64();
        let steps = self.steps as f64;
        let prompt_rate = ratio(prompt_tokens, prompt_seconds);
        let generation_rate = ratio(generated, generation_seconds);
        let slots_per_step = ratio(self.busy_slots as f64, steps);
        let counters = [
            ("llamacpp:prompt_tokens_total", prompt_tokens, "Prompt tokens that were computed."),
            ("llamacpp:prompt_seconds_total", prompt_seconds, "Time that requests spent on their prompts."),
            ("llamacpp:tokens_predicted_total", generated, "Generated tokens."),
            ("llamacpp:tokens_predicted_seconds_total", generation_seconds, "Time that requests spent generating."),
            ("llamacpp:n_decode_total", steps, "Runs of the model."),
            ("llamacpp:n_tokens_max", self.longest as f64, "The most tokens of one prompt and its reply."),
            ("llamacpp:spec_decode_num_draft_tokens_total", total.drafted_tokens as f64, "Guessed tokens."),
            ("llamacpp:spec_decode_num_accepted_tokens_total", total.accepted_tokens as f64, "Right guesses."),
            ("brisq:prompt_tokens_cached_total", total.cached_tokens as f64, "Prompt tokens that were reused."),
            ("brisq:requests_cancelled_total", self.cancelled as f64, "Replies whose client left."),
        ];
        let gauges = [
            ("llamacpp:prompt_tokens_seconds", prompt_rate, "A request's prompt tokens per second."),
            ("llamacpp:predicted_tokens_seconds", generation_rate, "A request's generated tokens per second."),
            ("llamacpp:requests_processing", self.running as f64, "Requests that run."),
            ("llamacpp:requests_deferred", self.waiting as f64, "Requests that wait or are paused."),
            ("llamacpp:n_busy_slots_per_decode", slots_per_step, "Requests in a run of the model."),
            ("brisq:kv_cache_bytes", self.cache_bytes as f64, "Memory of running requests and cached prefixes."),
        ];
        for (kind, metrics) in [("counter", &counters[..]), ("gauge", &gauges)] {
            for (name, value, help) in metrics {
                writeln!(f, "{}{name} {value}", heading(name, kind, help))?;
            }
        }

        let name = "brisq:http_responses_total";
        f.write_str(&heading(name, "counter", "Responses by their status."))?;
        for (status, count) in &self.responses {
            writeln!(f, "{name}{{status=\"{status}\"}} {count}")?;
        }
        let name = "brisq:first_token_seconds";
        f.write_str(&heading(name, "histogram", "Time from a request's arrival to its first token."))?;
        for (bound, count) in FIRST_TOKEN_BOUNDS.iter().zip(self.first_token_counts) {
            writeln!(f, "{name}_bucket{{le=\"{}\"}} {count}", bound.to_string().replace("inf", "+Inf"))?;
        }
        let [.., count] = self.first_token_counts;
        writeln!(f, "{name}_sum {}\n{name}_count {count}", self.first_token_seconds)
    }
}

fn heading(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

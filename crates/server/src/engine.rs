//! The server's side of the thread that runs the model, which never waits for a client.

use brisq::driver::{Command, Interest, Listener, Observer};
use brisq::{Event, Prepared, RequestId, Status, Token};
use tokio::sync::mpsc;

use crate::app::{App, Place};
use crate::limits;

/// A piece of one reply, or its end.
pub(crate) struct Update {
    pub(crate) choice: usize,
    /// The tokens since the last update.
    pub(crate) tokens: Vec<Token>,
    pub(crate) event: Event,
}

/// The client's end of its replies. Dropping it cancels what is left of them.
pub(crate) type Updates = mpsc::Receiver<brisq::Result<Update>>;

/// Starts the replies that one HTTP request asks for.
pub(crate) fn start(app: &App, choices: Vec<Prepared>, place: Place) -> Updates {
    let (sender, updates) = mpsc::channel(limits::UNREAD_PIECES);
    let tokens = vec![Vec::new(); choices.len()];
    let client = Client { updates: sender, tokens, unfinished: choices.len(), place: Some(place) };
    // If the model's thread has gone, the updates end at once.
    let _ = app.commands.send(Command::Start(choices, Box::new(client)));
    updates
}

/// Turns the model's events into updates for one client.
struct Client {
    updates: mpsc::Sender<brisq::Result<Update>>,
    /// Each choice's tokens since its last update.
    tokens: Vec<Vec<Token>>,
    unfinished: usize,
    /// It is given up once the client is to get no more.
    place: Option<Place>,
}

impl Listener for Client {
    fn deliver(&mut self, choice: usize, event: brisq::Result<Event>) {
        if self.place.is_none() {
            return;
        }
        match event {
            Ok(Event::Token(token)) => return self.tokens[choice].push(token),
            Ok(Event::Done(..)) => self.unfinished -= 1,
            Ok(Event::Text(_) | Event::Reasoning(_) | Event::ToolCall(_)) | Err(_) => {}
            Ok(_) => return,
        }
        // The place is free before the client hears of the end, so that its next request finds it.
        if self.unfinished == 0 || event.is_err() {
            self.place = None;
        }
        let update = event.map(|event| Update { choice, tokens: std::mem::take(&mut self.tokens[choice]), event });
        // A client that reads too slowly is cut off.
        if self.updates.try_send(update).is_err() {
            self.place = None;
        }
    }

    fn interest(&self) -> Interest {
        if self.place.is_none() || self.updates.is_closed() { Interest::Nothing } else { Interest::Replies }
    }
}

impl Observer for App {
    fn before_step(&self, status: Status) {
        self.metrics().before_step(status);
    }

    fn after_step(&self, status: Status, events: &[(RequestId, brisq::Result<Event>)]) {
        self.metrics().after_step(status, events.iter().filter_map(|(_, event)| event.as_ref().ok()));
    }
}

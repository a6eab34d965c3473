//! The thread that runs the model. It never waits for a client.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use brisq::{Event, Model, Prepared, RequestId, Token};
use tokio::sync::mpsc as channel;

use crate::app::{App, Place};
use crate::limits;

pub(crate) enum Command {
    Start(OrderId, Order),
    Cancel(OrderId),
    Stop,
}

type OrderId = u64;

/// The replies that one HTTP request asks for.
pub(crate) struct Order {
    /// The choices that the model hasn't been given, with their numbers.
    backlog: VecDeque<(usize, Prepared)>,
    enqueued: Vec<RequestId>,
    updates: channel::Sender<brisq::Result<Update>>,
    _place: Place,
}

/// A piece of one reply, or its end.
pub(crate) struct Update {
    pub(crate) choice: usize,
    /// The tokens since the last update.
    pub(crate) tokens: Vec<Token>,
    pub(crate) event: Event,
}

/// The client's end of an order. Dropping it cancels what is left.
pub(crate) struct Ticket {
    id: OrderId,
    commands: mpsc::Sender<Command>,
    pub(crate) updates: channel::Receiver<brisq::Result<Update>>,
}

impl Ticket {
    pub(crate) fn order(app: &App, choices: Vec<Prepared>, place: Place) -> Self {
        static ORDERS: AtomicU64 = AtomicU64::new(0);
        let (id, (sender, updates)) = (ORDERS.fetch_add(1, Ordering::Relaxed), channel::channel(limits::UNREAD_PIECES));
        let backlog = choices.into_iter().enumerate().collect();
        // If the engine has gone, the updates end at once.
        let _ =
            app.commands.send(Command::Start(id, Order { backlog, enqueued: vec![], updates: sender, _place: place }));
        Self { id, commands: app.commands.clone(), updates }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Cancel(self.id));
    }
}

struct Route {
    order: OrderId,
    choice: usize,
    tokens: Vec<Token>,
}

struct Driver<'m> {
    model: &'m mut Model,
    orders: HashMap<OrderId, Order>,
    routes: HashMap<RequestId, Route>,
}

pub(crate) fn run(model: &mut Model, commands: &mpsc::Receiver<Command>, app: &App) {
    let mut driver = Driver { model, orders: HashMap::new(), routes: HashMap::new() };
    let mut events = Vec::new();
    loop {
        let awaited = driver.model.is_idle().then(|| commands.recv().unwrap_or(Command::Stop));
        for command in awaited.into_iter().chain(commands.try_iter()) {
            match command {
                Command::Start(id, order) => {
                    driver.orders.insert(id, order);
                    driver.feed(id);
                }
                Command::Cancel(id) => driver.cancel(id),
                Command::Stop => {
                    Vec::from_iter(driver.orders.keys().copied()).into_iter().for_each(|id| driver.cancel(id));
                    return driver.model.step().for_each(drop);
                }
            }
        }
        if !driver.model.is_idle() {
            app.metrics().before_step(driver.model.status());
            events.extend(driver.model.step());
            app.metrics().after_step(driver.model.status(), events.iter().filter_map(|(_, event)| event.as_ref().ok()));
            events.drain(..).for_each(|(request, event)| driver.deliver(request, event));
        }
    }
}

impl Driver<'_> {
    /// Gives the model as many of an order's choices as can run at once. The others get in line later, behind
    /// whoever has come meanwhile.
    fn feed(&mut self, id: OrderId) {
        let Some(order) = self.orders.get_mut(&id) else { return };
        while order.enqueued.len() < self.model.sequences()
            && let Some((choice, prepared)) = order.backlog.pop_front()
        {
            let request = self.model.enqueue(prepared).expect("requests are prepared for the server's one model");
            order.enqueued.push(request);
            self.routes.insert(request, Route { order: id, choice, tokens: Vec::new() });
        }
    }

    fn cancel(&mut self, id: OrderId) {
        for request in self.orders.remove(&id).into_iter().flat_map(|order| order.enqueued) {
            self.routes.remove(&request);
            self.model.cancel(request);
        }
    }

    fn deliver(&mut self, request: RequestId, event: brisq::Result<Event>) {
        let Some(route) = self.routes.get_mut(&request) else { return };
        let (id, is_done, has_failed) = (route.order, matches!(event, Ok(Event::Done(..))), event.is_err());
        let update = match event {
            Ok(Event::Token(token)) => return route.tokens.push(token),
            Ok(Event::Text(_) | Event::Reasoning(_) | Event::ToolCall(_) | Event::Done(..)) | Err(_) => {
                event.map(|event| Update { choice: route.choice, tokens: std::mem::take(&mut route.tokens), event })
            }
            Ok(_) => return,
        };
        let Some(order) = self.orders.get_mut(&id) else { return };
        let updates = order.updates.clone();
        if is_done {
            order.enqueued.retain(|&other| other != request);
            self.routes.remove(&request);
            self.feed(id);
        }
        // The place is free before the client hears of the end, so its next request finds it.
        if has_failed || self.orders.get(&id).is_some_and(|order| order.enqueued.is_empty()) {
            self.cancel(id);
        }
        if updates.try_send(update).is_err() {
            self.cancel(id);
        }
    }
}

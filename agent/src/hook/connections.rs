//! Bounds a server's connections, so that clients that stall cannot lock out one that has something to say.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

/// At the limit, a connection that has kept the server waiting this long is closed to make room.
pub const MAX_STALL: Duration = Duration::from_millis(500);
/// Shortly after that has happened. Many more may be in the backlog, and each would take its whole time.
const MAX_STALL_UNDER_PRESSURE: Duration = Duration::from_millis(20);
const PRESSURE_LASTS: Duration = Duration::from_secs(1);
const RECHECK: Duration = Duration::from_millis(10);

/// What the server waits for from a client.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaiting {
    /// The server waits for the next request, or for the client to read the last answer.
    Request,
    Body,
    Nothing,
}

pub struct Connection {
    state: Mutex<(Awaiting, Instant)>,
    pub evicted: Notify,
}

impl Connection {
    pub fn set(&self, awaiting: Awaiting) {
        *self.state.lock().expect("nothing panics with it") = (awaiting, Instant::now());
    }

    fn get(&self) -> (Awaiting, Instant) {
        *self.state.lock().expect("nothing panics with it")
    }
}

pub struct ConnectionLimit {
    max: usize,
    open: RefCell<Vec<Weak<Connection>>>,
    last_eviction: Cell<Option<Instant>>,
}

impl ConnectionLimit {
    pub fn new(max: usize) -> Self {
        Self {
            max,
            open: RefCell::default(),
            last_eviction: Cell::default(),
        }
    }

    pub fn is_full(&self) -> bool {
        let mut open = self.open.borrow_mut();
        open.retain(|connection| connection.strong_count() > 0);
        open.len() >= self.max
    }

    /// The connection counts until the result is dropped.
    pub async fn admit(&self) -> Arc<Connection> {
        while self.is_full() && !self.evict() {
            sleep(RECHECK).await;
        }
        let connection = Arc::new(Connection {
            state: Mutex::new((Awaiting::Request, Instant::now())),
            evicted: Notify::new(),
        });
        self.open.borrow_mut().push(Arc::downgrade(&connection));
        connection
    }

    fn evict(&self) -> bool {
        let is_under_pressure = self
            .last_eviction
            .get()
            .is_some_and(|at| at.elapsed() < PRESSURE_LASTS);
        let max_stall = if is_under_pressure {
            MAX_STALL_UNDER_PRESSURE
        } else {
            MAX_STALL
        };
        let mut open = self.open.borrow_mut();
        let states = || {
            open.iter()
                .enumerate()
                .filter_map(|(index, connection)| Some((connection.upgrade()?.get(), index)))
        };
        // A connection that is sending a body goes only if those make up most of the crowd.
        let idle = states()
            .filter(|((awaiting, _), _)| *awaiting == Awaiting::Request)
            .count();
        let bodies = states()
            .filter(|((awaiting, _), _)| *awaiting == Awaiting::Body)
            .count();
        let crowd = if bodies > idle {
            Awaiting::Body
        } else {
            Awaiting::Request
        };
        let longest = states()
            .filter(|((awaiting, _), _)| *awaiting == crowd)
            .min();
        let Some((_, index)) = longest.filter(|((_, since), _)| since.elapsed() >= max_stall)
        else {
            return false;
        };
        if let Some(connection) = open.swap_remove(index).upgrade() {
            connection.evicted.notify_one();
        }
        self.last_eviction.set(Some(Instant::now()));
        true
    }
}

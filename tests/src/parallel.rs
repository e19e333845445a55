//! Runs many requests at once.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

/// Returns the seconds that all took.
pub fn in_parallel(count: usize, threads: usize, work: impl Fn(usize) + Sync) -> f64 {
    let next = AtomicUsize::new(0);
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|index| *index < count)
                    .for_each(&work)
            });
        }
    });
    started.elapsed().as_secs_f64()
}
